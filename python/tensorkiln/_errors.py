"""The exceptions. Each is a `tk.Error` and the built-in of the same name."""

import builtins


class Error(Exception):
    """Every failure that Tensorkiln reports."""

    __module__ = "tensorkiln"


class ValueError(Error, builtins.ValueError): ...


class TypeError(Error, builtins.TypeError): ...


class IndexError(Error, builtins.IndexError): ...


class OverflowError(Error, builtins.OverflowError): ...


class BufferError(Error, builtins.BufferError): ...


class MemoryError(Error, builtins.MemoryError): ...


class OSError(Error, builtins.OSError): ...


class FileNotFoundError(OSError, builtins.FileNotFoundError): ...


class NotImplementedError(Error, builtins.NotImplementedError): ...


class RuntimeError(Error, builtins.RuntimeError): ...


class CancelledError(RuntimeError):
    """A run was stopped through its `CancelToken`."""

    __module__ = "tensorkiln"


class ImportError(Error, builtins.ImportError): ...


def like(error: BaseException, message: str) -> Error:
    """Our exception for the built-in that another library raised."""
    for base in type(error).__mro__:
        if base.__module__ == "builtins" and base.__name__ in globals():
            ours: type[Error] = globals()[base.__name__]
            return ours(message)
    return RuntimeError(message)
