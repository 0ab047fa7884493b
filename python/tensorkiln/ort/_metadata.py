"""A model's ports and header, as ONNX Runtime reports them."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import TypeAlias

from tensorkiln import _core

Size: TypeAlias = int | str | None
# A name, and the dtype and shape if the file gives them.
Declared: TypeAlias = tuple[str, _core.DType | None, list[Size] | None]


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


def type_name(dtype: _core.DType) -> str:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name.replace("_", ""))
    return f"tensor({name})"


def declared_by(ports: Iterable[_core.TensorDesc]) -> list[Declared]:
    return [(port.name, port.dtype, list(port.shape)) for port in ports]


def size_names(ports: Iterable[Declared]) -> set[str]:
    return {size for _, _, shape in ports for size in shape or () if isinstance(size, str)}


def describe(port: Declared, inferred: _core.TensorDesc | None, names: Collection[str]) -> NodeArg:
    """What the file declares, completed by inference. Of inferred sizes, only numbers and `names` show."""
    name, dtype, shape = port
    if inferred is not None:
        dtype = inferred.dtype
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
