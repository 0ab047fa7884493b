"""`tk.load`."""

import os

from tensorkiln import _core, _errors


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    device: _core.Device | str | None = None,
    threads: int | None = None,
    cache: bool = True,
) -> _core.Program:
    """Loads a .kiln file, whose code is to be trusted like a shared library.

    If it has no code for this CPU and release, its graph is compiled. Once this returns, the source is no
    longer needed.

    Args:
        source: A path, or the bytes of a file.
        device: Where the program runs. The default is where the saved one did.
        threads: The program's share of the thread pool. The default is all of it; 1 runs on the caller.
        cache: Whether any kernels that must be compiled may be kept on disk, and taken from there.
    """
    if isinstance(source, str | os.PathLike):
        data, is_path = os.fsencode(source), True
    elif isinstance(source, bytes | bytearray | memoryview):
        data, is_path = bytes(source), False
    else:
        raise _errors.TypeError(f"load: expected a path or bytes, got {type(source).__name__}")
    return _core._load(data, is_path, device=device, threads=threads, cache=cache)


def unpickle(data: bytes, threads: int, cache: bool) -> _core.Program:
    """Pickles name this function, so it keeps its place and its parameters."""
    return load(data, threads=threads, cache=cache)
