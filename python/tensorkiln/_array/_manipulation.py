"""Functions that move elements. On tensors with data, those that can give views do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from tensorkiln import _core, _errors, _te
from tensorkiln._array._types import Axes, Operand, Result
from tensorkiln._core import _call, _call_for_list

if TYPE_CHECKING:
    from tensorkiln._core import _DeviceLike, _DTypeLike, _ShapeLike


def astype(
    x: Operand, dtype: _DTypeLike, /, *, copy: bool = True, device: _DeviceLike | None = None
) -> Result:
    """`x` in another dtype, and on `device`. With `copy=False` it is `x` itself if neither changes.

    A complex number is true unless it is zero, and cannot be cast to a real one.
    """
    result = _call("astype", x, dtype=dtype, copy=copy)
    if not copy and isinstance(x, _core.Tensor | _te.Tensor) and result.dtype == x.dtype:
        result = x
    return result if device is None else result.to(device=device)


def broadcast_to(x: Operand, /, shape: _ShapeLike) -> Result:
    """`x`, repeated to that shape. The view is read-only."""
    return _call("broadcast_to", x, sizes=shape)


def _parts(function: str, arrays: Iterable[Operand]) -> Iterable[Operand]:
    if not isinstance(arrays, Iterable):
        raise _errors.TypeError(f"{function}: expected a list of arrays, got {type(arrays).__name__}")
    return arrays


def concat(arrays: Iterable[Operand], /, axis: SupportsIndex | None = 0) -> Result:
    """The arrays, end to end along an axis. With None they are flattened first."""
    return _call("concat", *_parts("concat", arrays), axis=axis)


def stack(arrays: Iterable[Operand], /, axis: SupportsIndex = 0) -> Result:
    """Arrays of one shape, along a new axis."""
    return _call("stack", *_parts("stack", arrays), axis=axis)


def split(x: Operand, indices_or_sections: _ShapeLike, /, axis: SupportsIndex = 0) -> list[Result]:
    """That many equal parts, or the parts between those positions, as in NumPy."""
    if isinstance(indices_or_sections, int | np.integer):
        return _call_for_list("split", x, sections=indices_or_sections, axis=axis)
    return _call_for_list("split", x, sizes=indices_or_sections, axis=axis)


def unstack(x: Operand, /, axis: SupportsIndex = 0) -> tuple[Result, ...]:
    """The slices along an axis."""
    return tuple(_call_for_list("unstack", x, axis=axis))


def expand_dims(x: Operand, /, axis: Axes = 0) -> Result:
    """`x` with axes of size 1 at those positions of the result."""
    return _call("expand_dims", x, axis=axis)


def squeeze(x: Operand, /, axis: Axes | None = None) -> Result:
    """`x` without those axes of size 1, or without all of them."""
    return _call("squeeze", x, axis=axis)


def flip(x: Operand, /, axis: Axes | None = None) -> Result:
    """`x` in reverse order along those axes, or all."""
    return _call("flip", x, axis=axis)


def reshape(x: Operand, /, shape: _ShapeLike, *, copy: bool | None = None) -> Result:
    """The same elements in another shape. One size may be -1. `copy` demands a copy, or if False a view."""
    return _call("reshape", x, sizes=shape, copy=copy)


def permute_dims(x: Operand, /, axes: Axes | None = None) -> Result:
    """Axis `i` of the result is axis `axes[i]` of `x`. By default they are reversed."""
    return _call("permute_dims", x, axes=axes)


def matrix_transpose(x: Operand, /) -> Result:
    """`x` with its last two axes swapped."""
    return _call("matrix_transpose", x)


def swapaxes(x: Operand, axis1: SupportsIndex, axis2: SupportsIndex, /) -> Result:
    """`x` with two axes swapped."""
    return _call("swapaxes", x, axis1=axis1, axis2=axis2)


def moveaxis(x: Operand, source: Axes, destination: Axes, /) -> Result:
    """`x` with some axes at new positions, and the others in their order."""
    return _call("moveaxis", x, source=source, destination=destination)


def take(x: Operand, indices: Operand, /, axis: SupportsIndex | None = None) -> Result:
    """The slices at `indices` along an axis, or the elements of `x` flattened. Indices are checked."""
    return _call("take", x, indices, axis=axis)


def take_along_axis(x: Operand, indices: Operand, /, axis: SupportsIndex | None = -1) -> Result:
    """For each element of `indices`, the element of `x` with that position on one axis."""
    return _call("take_along_axis", x, indices, axis=axis)


# NumPy's names.
concatenate = concat
transpose = permute_dims
