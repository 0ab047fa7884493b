"""Functions that make tensors, with NumPy's names and default dtypes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln import _core, _errors, _te
from tensorkiln._core import Tensor, empty, tensor

if TYPE_CHECKING:
    from tensorkiln._core import _DeviceLike, _DTypeLike, _ShapeLike


def full(
    shape: _ShapeLike, fill_value: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None
) -> Tensor:
    """A tensor filled with one value, whose type is the default dtype."""
    value = tensor(fill_value, dtype)
    result = empty(shape, value.dtype, device)
    result[...] = value
    return result


def zeros(shape: _ShapeLike, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    return full(shape, 0.0, dtype, device)


def ones(shape: _ShapeLike, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    return full(shape, 1.0, dtype, device)


def empty_like(x: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Tensor:
    """A contiguous tensor with the shape of `x`, and by default its dtype and device. Nothing is set."""
    like = _core.from_dlpack(x)
    return empty(
        like.shape, like.dtype if dtype is None else dtype, like.device if device is None else device
    )


def full_like(
    x: Any, fill_value: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None
) -> Tensor:
    """`empty_like`, filled with one value."""
    if isinstance(x, _te.Tensor):
        value = tensor(fill_value, x.dtype if dtype is None else dtype)
        return _core._call("broadcast_to", _te.const(value), sizes=x.shape)  # type: ignore[no-any-return]
    result = empty_like(x, dtype, device)
    result[...] = fill_value
    return result


def zeros_like(x: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Tensor:
    """`empty_like`, filled with zeros."""
    return full_like(x, 0, dtype, device)


def ones_like(x: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Tensor:
    """`empty_like`, filled with ones."""
    return full_like(x, 1, dtype, device)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: _DTypeLike | None = None,
    device: _DeviceLike | None = None,
) -> Tensor:
    """Evenly spaced values in [start, stop), or [0, start): int64 if all are integers, otherwise float64."""
    if step == 0:
        raise _errors.ValueError("arange: the step cannot be zero")
    try:
        values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    except (ValueError, TypeError, MemoryError) as error:
        raise _errors.like(error, f"arange({start!r}, {stop!r}, {step!r}): {error}") from None
    if values.size:
        tensor(values[[0, -1]].tolist(), dtype)  # Raises if either end does not fit.
    return tensor(values, dtype, device)


def unpickle(
    data: bytes,
    dtype: str,
    shape: tuple[int, ...],
    formatted: _core.TensorDesc | None = None,
    device: _DeviceLike = "cpu",
) -> Tensor:
    """Saved pickles call this by name, so it cannot move."""
    return _core._from_bytes(data, dtype, shape, formatted).to(device)
