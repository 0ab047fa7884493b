"""`tk.compile`."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, cast

from tensorkiln import _core, _errors


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


class _TorchModule(Protocol):
    training: bool


_Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | _ModelProto


def path_or_bytes(source: _Model, caller: str) -> str | bytes:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "SerializeToString"):
        return source.SerializeToString()
    kind = type(source).__name__
    raise _errors.TypeError(f"{caller}: expected a path, bytes or an onnx.ModelProto, got {kind}")


def compile(
    source: _Model | _core.Graph | _TorchModule,
    example_inputs: Any = None,
    *,
    device: _core.Device | str = "cpu",
    threads: int | None = None,
    cache: bool = True,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    outputs: Sequence[str] | None = None,
    disable: Sequence[str] | None = None,
    precision: str | None = None,
    calibration: Iterable[Mapping[str, Any]] | None = None,
) -> _core.Program:
    """Compiles a model to machine code. Once this returns, the source is no longer needed.

    Args:
        source: An ONNX model, as a path, bytes or an `onnx.ModelProto`; a path that ends in ".kiln", which is
            to be trusted; a `Graph`; or a `torch.nn.Module`.
        example_inputs: For a PyTorch module: its one argument, a tuple of them, or a dict by keyword.
        device: Where the program runs and its outputs are: "cpu", "opencl" or "cuda". It uploads inputs
            that are on the CPU.
        threads: The program's share of the thread pool. The default is all of it; 1 runs on the caller.
        cache: Whether compiled kernels may be kept on disk, and taken from there.
        shapes: Fixed shapes for inputs, by name. Runs with other sizes are refused. A PyTorch module's
            are those of the examples, but for the sizes that are given a name here.
        dims: One value, or an inclusive range, for named dimensions. Runs outside it are refused.
        outputs: Any values of the graph, by name, to compute instead of its own outputs.
        disable: Optimisation passes to switch off, or "all".
        precision: "int8" holds float weights in 8 bits, and multiplies by them in integers. By default the
            model computes in its own types.
        calibration: With `precision`: typical inputs, as `Program.run` takes them. They let the compiler fix
            activations' ranges, and find the layers to keep in float.
    """
    options: dict[str, Any] = {
        "device": device,
        "threads": threads,
        "cache": cache,
        "shapes": shapes,
        "dims": dims,
        "outputs": outputs,
        "disable": disable,
        "precision": precision,
        "calibration": calibration,
    }
    if (torch := sys.modules.get("torch")) and isinstance(source, torch.nn.Module):
        from tensorkiln._torch.module import compile_module

        return compile_module(source, example_inputs, **options)
    if example_inputs is not None:
        raise _errors.TypeError(
            f"compile: example_inputs go with a PyTorch module, not a {type(source).__name__}"
        )
    if isinstance(source, _core.Graph):
        return _core._compile_graph(source, **options)
    model = path_or_bytes(cast(_Model, source), "compile")
    return _core._compile(os.fsencode(model), is_path=isinstance(model, str), progress=None, **options)
