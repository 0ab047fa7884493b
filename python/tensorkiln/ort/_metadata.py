"""A model's ports and header, as ONNX Runtime reports them."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import TypeAlias

from tensorkiln import _core, _errors

Size: TypeAlias = int | str | None
# A name, and the dtype and shape if the file gives them. What is not a tensor of numbers has its type's text.
Declared: TypeAlias = tuple[str, _core.DType | str | None, list[Size] | None]


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Size]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1  # ONNX Runtime's value for a model that has none.


def type_name(dtype: _core.DType | str) -> str:
    text = dtype if isinstance(dtype, str) else f"tensor({dtype.name})"
    return text.replace("float32", "float").replace("float64", "double").replace("_e", "e")


def dtype_named(name: str) -> _core.DType:
    for dtype in vars(_core).values():
        if isinstance(dtype, _core.DType) and type_name(dtype) == name:
            return dtype
    raise _errors.ValueError(f"{name!r} is not the type of a tensor of numbers")


def size_names(ports: Iterable[Declared]) -> set[str]:
    return {size for _, _, shape in ports for size in shape or () if isinstance(size, str)}


def describe(port: Declared, inferred: _core.TensorDesc | None, names: Collection[str]) -> NodeArg:
    """What the file declares, completed by inference. Of inferred sizes, only numbers and `names` show."""
    name, dtype, shape = port
    if inferred is not None and not str(dtype).startswith(("seq", "map")):
        dtype = dtype if isinstance(dtype, str) else inferred.dtype
        known = [size if isinstance(size, int) or size in names else None for size in inferred.shape]
        if shape is None:
            shape = known
        else:
            shape = list(map(_merge, shape, known)) if len(shape) == len(known) else []
    assert dtype is not None, "an input with no type does not compile"
    return NodeArg(name, type_name(dtype), shape or [])


def _merge(declared: Size, inferred: Size) -> Size:
    if not isinstance(inferred, int):
        return inferred if declared is None else declared
    return None if isinstance(declared, int) and declared != inferred else inferred
