"""Functions that make tensors, with NumPy's names and default dtypes.

The result is traced if an argument is, as a symbolic size is. It is then wherever its program runs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from tensorkiln import _core, _errors, _te
from tensorkiln._array._manipulation import astype, stack
from tensorkiln._array._types import Result
from tensorkiln._core import Tensor, _call, _try_full, _try_full_like, tensor

if TYPE_CHECKING:
    from tensorkiln._core import _DeviceLike, _DTypeLike, _ShapeLike

_SYMBOLIC = (_te.Tensor, _te.PrimExpr)


def _shared(obj: Any) -> Tensor | None:
    """A tensor over the memory of an array or a buffer."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, np.generic):
        return None
    try:
        return _core.from_dlpack(
            obj if hasattr(obj, "__dlpack__") else np.asarray(memoryview(obj)), copy=False
        )
    except (TypeError, BufferError):
        return None


def asarray(
    obj: Any,
    /,
    dtype: _DTypeLike | None = None,
    *,
    device: _DeviceLike | None = None,
    copy: bool | None = None,
) -> Result:
    """A tensor of an array, a buffer, a number or nested lists. It shares their memory if it can.

    `copy` demands a copy, or if False forbids one. An array is cast as by `astype`.
    """
    if type(obj) is Tensor and dtype is None and device is None and not copy:
        return obj
    if isinstance(obj, _SYMBOLIC):
        x = obj if isinstance(obj, _te.Tensor) else full((), obj)
        return x if dtype is None else astype(x, dtype, copy=False)
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], _SYMBOLIC):
        return asarray(stack(obj), dtype)
    x = None if isinstance(obj, list | tuple) else _shared(obj)
    if x is None:
        if copy is False:
            raise _errors.ValueError(
                f"asarray: copy is False, but this {type(obj).__name__} cannot be shared"
            )
        if not isinstance(obj, np.ndarray | np.generic):
            return tensor(obj, dtype, device)
        x, copy = tensor(obj), None
    result = astype(x, x.dtype if dtype is None else dtype, copy=bool(copy), device=device)
    if copy is False and result is not x:
        raise _errors.ValueError(
            f"asarray: copy is False, but going from {x.dtype} on {x.device} to {result.dtype} on "
            f"{result.device} needs one"
        )
    return result


def full(
    shape: _ShapeLike, fill_value: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None
) -> Result:
    """A tensor filled with one value, whose type is the default dtype."""
    if fill_value is not None and (small := _try_full(shape, fill_value, dtype, device)) is not None:
        return small
    value = fill_value if isinstance(fill_value, _SYMBOLIC) else tensor(fill_value, dtype)
    return _call("full", value, sizes=shape, dtype=dtype, device=device)


def zeros(shape: _ShapeLike, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Result:
    """A tensor of zeros, float64 by default."""
    small = _try_full(shape, 0.0, dtype, device)
    return small if small is not None else _call("zeros", 0.0, sizes=shape, dtype=dtype, device=device)


def ones(shape: _ShapeLike, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Result:
    """A tensor of ones, float64 by default."""
    small = _try_full(shape, 1.0, dtype, device)
    return small if small is not None else _call("ones", 1.0, sizes=shape, dtype=dtype, device=device)


def empty(shape: _ShapeLike, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Result:
    """A contiguous tensor whose elements are not set, float64 by default."""
    if (plain := _try_full(shape, None, dtype, device)) is not None:
        return plain
    if _te.PrimExpr in map(type, shape if isinstance(shape, tuple | list) else (shape,)):
        return zeros(shape, dtype)
    return _core.empty(shape, dtype, device)


def empty_like(x: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Result:
    """A contiguous tensor with the shape of `x`, and by default its dtype and device. Nothing is set."""
    if (plain := _try_full_like(x, None, dtype, device)) is not None:
        return plain
    if isinstance(x, _te.Tensor):
        return zeros_like(x, dtype)
    like = _core.from_dlpack(x)
    return _core.empty(
        like.shape, like.dtype if dtype is None else dtype, like.device if device is None else device
    )


def full_like(
    x: Any, fill_value: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None
) -> Result:
    """`empty_like`, filled with one value."""
    if fill_value is not None and (small := _try_full_like(x, fill_value, dtype, device)) is not None:
        return small
    like = x if isinstance(x, _te.Tensor) else _core.from_dlpack(x)
    dtype = like.dtype if dtype is None else dtype
    if isinstance(x, _te.Tensor) and not isinstance(fill_value, _SYMBOLIC):
        fill_value = _te.const(tensor(fill_value, dtype))
    return full(like.shape, fill_value, dtype, like.device if device is None else device)


def zeros_like(x: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Result:
    """`empty_like`, filled with zeros."""
    return full_like(x, 0, dtype, device)


def ones_like(x: Any, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None) -> Result:
    """`empty_like`, filled with ones."""
    return full_like(x, 1, dtype, device)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: _DTypeLike | None = None,
    device: _DeviceLike | None = None,
) -> Result:
    """Evenly spaced values in [start, stop), or [0, start): int64 if all are integers, otherwise float64."""
    if stop is None:
        start, stop = 0, start
    return _call("arange", start, stop, step, dtype=dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: SupportsIndex,
    *,
    dtype: _DTypeLike | None = None,
    device: _DeviceLike | None = None,
    endpoint: bool = True,
) -> Result:
    """`num` evenly spaced values from `start` to `stop`, or without `endpoint` to one step short of it."""
    return _call("linspace", start, stop, num, dtype=dtype, device=device, endpoint=endpoint)


def eye(
    n_rows: SupportsIndex,
    n_cols: SupportsIndex | None = None,
    /,
    k: SupportsIndex = 0,
    dtype: _DTypeLike | None = None,
    device: _DeviceLike | None = None,
) -> Result:
    """A matrix with ones on diagonal `k`, which counts upward from the main one, float64 by default."""
    return _call("eye", n_rows, n_cols, k, dtype=dtype, device=device)


def unpickle(
    data: bytes,
    dtype: str,
    shape: tuple[int, ...],
    formatted: _core.TensorDesc | None = None,
    device: _DeviceLike = "cpu",
) -> Tensor:
    """Saved pickles call this by name, so it cannot move."""
    return _core._from_bytes(data, dtype, shape, formatted).to(device)
