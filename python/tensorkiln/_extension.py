"""`tk.load_extension`."""

import os
from pathlib import Path
from types import ModuleType

from tensorkiln import _errors


def load_extension(path: str | os.PathLike[str]) -> ModuleType:
    """Loads an extension that is already built: defines its operators, and returns its functions as a module.

    The path is that of the binary, which a module from `cpp_extension.load` has as its `__file__`.
    """
    from tensorkiln.cpp_extension import _open  # It brings in the build tools, which are slow to import.

    if not isinstance(path, str | os.PathLike):
        raise _errors.TypeError(f"load_extension: expected a path, got {type(path).__name__}")
    return _open(ModuleType(Path(path).name.partition(".")[0]), path)
