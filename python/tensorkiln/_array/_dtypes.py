"""What the array API asks about dtypes and devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tensorkiln import _core, _te
from tensorkiln._core import Device, DType

if TYPE_CHECKING:
    from tensorkiln._core import _DeviceLike, _DTypeLike

    Kind: TypeAlias = _DTypeLike | tuple[_DTypeLike, ...]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any) -> Any:
    """An array stands for its dtype."""
    array = x if isinstance(x, _te.Tensor) else _core._find_tensor(x)
    return x if array is None else array.dtype


def can_cast(from_: object, to: _DTypeLike, /) -> bool:
    """Whether the standard's rules promote a dtype to another. They never mix bools, integers and floats."""
    return _core._can_cast(_dtype_of(from_), to)


def finfo(type: object, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of the parts of a complex one."""
    return FloatInfo(*_core._finfo(_dtype_of(type)))


def iinfo(type: object, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    return IntegerInfo(*_core._iinfo(_dtype_of(type)))


def isdtype(dtype: _DTypeLike, kind: Kind) -> bool:
    """Whether a dtype is of that kind, or of any in a tuple.

    A kind is a dtype, "bool", "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" or "numeric".
    """
    return True in [_core._isdtype(dtype, one) for one in (kind if isinstance(kind, tuple) else (kind,))]


_STANDARD_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)


class NamespaceInfo:
    """The array API's inspection interface. A tensor of any dtype can be on any device."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return Device("cpu")

    def devices(self) -> tuple[Device, ...]:
        return tuple(_core.devices())

    def default_dtypes(self, *, device: _DeviceLike | None = None) -> dict[str, DType]:
        Device(device or "cpu")  # Raises if it is not here.
        return {
            "real floating": _core.float64,
            "complex floating": _core.complex128,
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def dtypes(self, *, device: _DeviceLike | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """Those that the standard names."""
        Device(device or "cpu")
        return {
            name: getattr(_core, name) for name in _STANDARD_DTYPES if kind is None or isdtype(name, kind)
        }


def __array_namespace_info__() -> NamespaceInfo:
    """The devices, dtypes and capabilities of this namespace."""
    return NamespaceInfo()
