"""The packages that only language models need."""

import importlib
from typing import Any

from tensorkiln import _errors


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _errors.ImportError(f"{error}; install it with: pip install 'tensorkiln[llm]'") from error
