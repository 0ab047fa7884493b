"""`tk.compile`."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

from tensorkiln import _core, _errors


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def compile(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | _ModelProto,
    *,
    device: _core.Device | str = "cpu",
    threads: int | None = None,
    cache: bool = True,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    outputs: Sequence[str] | None = None,
    disable: Sequence[str] | None = None,
) -> _core.Program:
    """Compiles an ONNX model to machine code. Once this returns, the source is no longer needed.

    Args:
        source: A path, the bytes of a file, or an `onnx.ModelProto`.
        device: Where the program runs. Only "cpu" is supported.
        threads: The program's share of the thread pool. The default is all of it; 1 runs on the caller.
        cache: Whether compiled kernels may be kept on disk, and taken from there.
        shapes: Fixed shapes for inputs, by name. Runs with other sizes are refused.
        dims: One value, or an inclusive range, for named dimensions. Runs outside it are refused.
        outputs: Any values of the graph, by name, to compute instead of its own outputs.
        disable: Optimisation passes to switch off, or "all".
    """
    if isinstance(source, str | os.PathLike):
        data = os.fsencode(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    elif hasattr(source, "SerializeToString"):
        data = source.SerializeToString()
    else:
        kind = type(source).__name__
        raise _errors.TypeError(f"compile: expected a path, bytes or an onnx.ModelProto, got {kind}")
    return _core._compile(
        data,
        is_path=isinstance(source, str | os.PathLike),
        progress=None,
        device=device,
        threads=threads,
        cache=cache,
        shapes=shapes,
        dims=dims,
        outputs=outputs,
        disable=disable,
    )
