"""Functions that repeat, rotate, mask or difference the elements of a tensor."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from tensorkiln import _core, _te
from tensorkiln._array._types import Axes, Operand, Result
from tensorkiln._core import _call, _call_for_list


def broadcast_arrays(*arrays: Operand) -> tuple[Result, ...]:
    """Each array, repeated to the shape that they share. The views are read-only."""
    return tuple(_call_for_list("broadcast_arrays", *arrays)) if arrays else ()


def broadcast_shapes(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    """The shape that arrays of these shapes would broadcast to."""
    if any(
        isinstance(size, _te.PrimExpr) for shape in shapes if isinstance(shape, Sequence) for size in shape
    ):
        return tuple(broadcast_arrays(*(_call("zeros", False, sizes=shape) for shape in shapes))[0].shape)
    return _core._broadcast_shapes(*shapes)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[Result, ...]:
    """Each vector, along its own axis of a grid. With "xy", unlike "ij", the first two axes are swapped."""
    return tuple(_call_for_list("meshgrid", *arrays, indexing=indexing)) if arrays else ()


def repeat(x: Operand, repeats: Operand, /, axis: SupportsIndex | None = None) -> Result:
    """Each slice along an axis, or each element, repeated: by one count, or by a count for each."""
    if isinstance(repeats, _te.PrimExpr):
        return _call("repeat", x, sizes=repeats, axis=axis)
    return _call("repeat", x, repeats, axis=axis)


def tile(x: Operand, repetitions: Axes, /) -> Result:
    """The whole of `x`, repeated that often along each of the last axes."""
    return _call("tile", x, sizes=repetitions)


def roll(x: Operand, /, shift: Axes, axis: Axes | None = None) -> Result:
    """`x` shifted along those axes, or as if flattened. What leaves at one end enters at the other."""
    return _call("roll", x, sizes=shift, axis=axis)


def tril(x: Operand, /, k: SupportsIndex = 0) -> Result:
    """Each matrix with zeros above diagonal `k`, which counts upward from the main one."""
    return _call("tril", x, k)


def triu(x: Operand, /, k: SupportsIndex = 0) -> Result:
    """Each matrix with zeros below diagonal `k`, which counts upward from the main one."""
    return _call("triu", x, k)


def diff(
    x: Operand,
    /,
    n: SupportsIndex = 1,
    axis: SupportsIndex = -1,
    prepend: Operand = None,
    append: Operand = None,
) -> Result:
    """Each element less the one before it, `n` times over, after `prepend` and `append` are joined on."""
    return _call("diff", x, prepend, append, n=n, axis=axis)
