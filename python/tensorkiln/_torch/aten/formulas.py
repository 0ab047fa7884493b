"""What the lowerings share: PyTorch's dtypes and casts, and short ways to write formulas."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch

import tensorkiln as tk
from tensorkiln import _core, _te, te

# A formula mixes traced values with Python's numbers so freely that a checker can do little with them.
Tensor: TypeAlias = Any
Expr: TypeAlias = Any
Size: TypeAlias = Any
Ints: TypeAlias = Sequence[int]

_NAMES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
    complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz""".split()  # noqa: SIM905
DTYPES: dict[Any, tk.DType] = {getattr(torch, name): getattr(tk, name) for name in _NAMES}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}

select: Callable[[Expr, Expr, Expr], Expr] = te.Select
only_if: Callable[[Expr, Expr, Expr], Expr] = te.if_then_else
minimum: Callable[[Expr, Expr], Expr] = _te.minimum
maximum: Callable[[Expr, Expr], Expr] = _te.maximum


@dataclasses.dataclass(frozen=True)
class Result:
    """What PyTorch recorded of a result. A size is None if the operator finds it from its data."""

    shape: tuple[Size, ...]
    dtype: tk.DType


# Dtypes


def is_float(dtype: tk.DType) -> bool:
    return bool(TORCH_DTYPES[dtype].is_floating_point)


def is_complex(dtype: tk.DType) -> bool:
    return bool(TORCH_DTYPES[dtype].is_complex)


def is_integral(dtype: tk.DType) -> bool:
    return not is_float(dtype) and not is_complex(dtype)


def wide(dtype: tk.DType) -> tk.DType:
    """The type that PyTorch computes in."""
    return tk.float32 if is_float(dtype) and dtype != tk.float64 else dtype


def widest(dtype: tk.DType) -> tk.DType:
    return tk.float64 if is_float(dtype) else tk.complex128 if is_complex(dtype) else dtype


def promoted(a: Tensor | Expr, b: Tensor | Expr) -> tk.DType:
    def stand_in(x: Tensor | Expr) -> Any:
        if isinstance(x, te.Tensor):
            return torch.empty([1] * min(x.ndim, 1), dtype=TORCH_DTYPES[x.dtype], device="meta")
        if isinstance(x, te.PrimExpr):
            return 1.0 if is_float(x.dtype) else True if x.dtype == tk.bool else 1
        return x

    return DTYPES[torch.result_type(stand_in(a), stand_in(b))]


@functools.cache
def _saturates() -> bool:
    """What a float beyond an integer's range becomes is up to the CPU: x86 gives the least integer."""
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return bool(torch.tensor(math.inf, device="cpu").int() > 0)


def convert(x: Expr, dtype: tk.DType) -> Expr:
    """PyTorch's cast of one number."""
    if not isinstance(x, te.PrimExpr):
        return te.as_exprs(x)[0].astype(dtype)
    if is_complex(x.dtype) and not is_complex(dtype) and dtype != tk.bool:
        x = x.real
    if is_float(x.dtype) and is_integral(dtype) and dtype not in (tk.bool, tk.uint64):
        # A narrow integer is the low bits of one that the CPU converts to.
        via, bits = (tk.int64, 63) if dtype in (tk.int64, tk.uint8, tk.uint32) else (tk.int32, 31)
        fits = _saturates() or x.astype("float64" if x.dtype != tk.float32 else x.dtype) < 2.0**bits
        x = select(fits, x.astype(via), te.min_value(via))
    return x.astype(dtype)


def cast(x: Tensor, dtype: tk.DType) -> Tensor:
    return x if x.dtype == dtype else compute(x.shape, lambda *i: convert(x(*i), dtype))


def widen(x: Tensor) -> Tensor:
    return cast(x, wide(x.dtype))


def lowest(dtype: tk.DType) -> Expr:
    return convert(-math.inf, dtype) if is_float(dtype) else te.min_value(dtype)


def highest(dtype: tk.DType) -> Expr:
    return convert(math.inf, dtype) if is_float(dtype) else te.max_value(dtype)


def make_complex(real: Expr, imag: Expr) -> Expr:
    return _core._make_complex(real, imag)


# Sizes and indices


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal."""
    if isinstance(a, te.PrimExpr):
        return isinstance(b, te.PrimExpr) and a.same_as(b)
    return not isinstance(b, te.PrimExpr) and bool(a == b)


def known(size: Size) -> Size:
    """An int if it is one."""
    try:
        return size.__index__()
    except TypeError:
        return size


def least(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else known(minimum(a, b))


def most(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else known(maximum(a, b))


def from_end(index: Size, size: Size) -> Size:
    """The position for an index that counts from the end if it is negative."""
    if isinstance(index, int):
        return index + size if index < 0 else index
    return index + size * (index < 0).astype("int64")


def checked(index: Expr, size: Size, wraps: bool = False) -> Expr:
    """An index that is data, or a run-time error if it is out of range."""
    index = index.astype("int64")
    return _core._checked_index(select(index < 0, index + size, index) if wraps else index, size, "the axis")


def provided(condition: Expr, value: Expr, what: str) -> Expr:
    """`value`, or a run-time error where the condition does not hold."""
    return select(_core._checked_index(2 * (~condition).astype("int64"), 2, what) == 0, value, 0).astype(
        value.dtype
    )


def put(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    return [*items[:axis], item, *items[axis + 1 :]]


def drop(items: Sequence[Any], axis: int) -> list[Any]:
    return [*items[:axis], *items[axis + 1 :]]


def insert(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    return [*items[:axis], item, *items[axis:]]


def flat_index(indices: Iterable[Expr], shape: Iterable[Size]) -> Expr:
    position = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def along(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """The tensor and the axis that `dim` means. PyTorch lets a scalar stand for one element."""
    return (x, dim % x.ndim) if x.ndim else (reshape(x, [1]), 0)


def axis_over(size: Size) -> Expr:
    return te.reduce_axis((0, size))


# Tensors


def compute(shape: Iterable[Size], element: Callable[..., Expr]) -> Tensor:
    return _te.compute(list(shape), element, "t", [])[0]


def full(shape: Iterable[Size], value: Expr, dtype: tk.DType) -> Tensor:
    return compute(shape, lambda *_: convert(value, dtype))


def at(x: Tensor | Expr, indices: Sequence[Expr]) -> Expr:
    """The element that broadcasts to those indices. Only a size that is known to be 1 does."""
    if not isinstance(x, te.Tensor):
        return x
    pairs = zip(x.shape, indices[len(indices) - x.ndim :], strict=True)
    return x(*(0 if same(size, 1) else index for size, index in pairs))


def broadcast_shape(*operands: Tensor | Expr) -> list[Size]:
    shapes = [x.shape for x in operands if isinstance(x, te.Tensor)]
    return [
        next((shape[axis] for shape in shapes if len(shape) >= -axis and not same(shape[axis], 1)), 1)
        for axis in range(-max(map(len, shapes), default=0), 0)
    ]


def each(formula: Callable[..., Expr], *operands: Tensor | Expr) -> Tensor:
    """A formula of the operands' elements, which broadcast."""
    return compute(broadcast_shape(*operands), lambda *i: formula(*(at(x, i) for x in operands)))


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if has_shape(x, shape) else compute(shape, lambda *i: at(x, i))


def has_shape(x: Tensor, shape: Sequence[Size]) -> bool:
    return x.ndim == len(shape) and all(map(same, x.shape, shape))


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if has_shape(x, shape) else tk.reshape(x, tuple(shape))


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [math.prod(x.shape)])


def narrow(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    return compute(put(x.shape, axis, length), lambda *i: x(*put(i, axis, start + i[axis])))


def iterate(count: Size, step: Callable[..., Sequence[Tensor]], *states: Tensor) -> list[Tensor]:
    """The states after `states = step(k, *states)` for each k below `count`."""

    def counted(counter: Tensor, *now: Tensor) -> list[Tensor]:
        return [compute((), lambda: counter() + 1), *step(counter(), *now)]

    return _core._iterate(count, [full((), 0, tk.int64), *states], counted)[1:]


def bit_length(size: Size) -> Size:
    if isinstance(size, int):
        return size.bit_length()
    return te.ceil(te.log2(size.astype("float64") + 1.5)).astype("int64")
