"""`tk.load_extension`."""

import os
from types import ModuleType

from tensorkiln import _errors


def load_extension(path: str | os.PathLike[str]) -> ModuleType:
    """Loads an extension that is already built: defines its operators, and returns its functions as a module.

    The path is that of the binary, which a module from `cpp_extension.load` has as its `__file__`.
    """
    # These would add much to the time of `import tensorkiln`.
    from pathlib import Path

    from tensorkiln.cpp_extension import _open

    if not isinstance(path, str | os.PathLike):
        raise _errors.TypeError(f"load_extension: expected a path, got {type(path).__name__}")
    return _open(ModuleType(Path(path).name.partition(".")[0]), path)
