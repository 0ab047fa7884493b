"""Functions that work along some axes. `axis` is one, a tuple of them, or None for all."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, SupportsIndex

from tensorkiln._array._naming import named
from tensorkiln._array._types import Axes, Operand, Result
from tensorkiln._core import _call

if TYPE_CHECKING:
    from tensorkiln._core import _DTypeLike


class _Reduction(Protocol):
    def __call__(self, x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> Result: ...


class _Accumulation(Protocol):
    def __call__(
        self,
        x: Operand,
        /,
        axis: Axes | None = None,
        dtype: _DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Result: ...


def _reduction(name: str, doc: str) -> _Reduction:
    def function(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> Result:
        return _call(name, x, axis=axis, keepdims=keepdims)

    return named(function, name, doc)


def _accumulation(name: str, doc: str) -> _Accumulation:
    def function(
        x: Operand, /, axis: Axes | None = None, dtype: _DTypeLike | None = None, *, keepdims: bool = False
    ) -> Result:
        return _call(name, x, axis=axis, dtype=dtype, keepdims=keepdims)

    return named(function, name, doc)


all = _reduction("all", "Whether no element is zero.")
any = _reduction("any", "Whether some element is not zero.")
argmax = _reduction("argmax", "The position of the first greatest element, or of the first NaN.")
argmin = _reduction("argmin", "The position of the first least element, or of the first NaN.")
count_nonzero = _reduction("count_nonzero", "The number of elements that are not zero.")
logsumexp = _reduction("logsumexp", "`log(sum(exp(x)))`, without overflow.")
max = _reduction("max", "The greatest element, or NaN if there is one. There must be some.")
min = _reduction("min", "The least element, or NaN if there is one. There must be some.")
mean = _accumulation("mean", "The mean. Integers give float64.")
prod = _accumulation("prod", "The product. Integers and bools are multiplied in 64 bits.")
sum = _accumulation("sum", "The sum. Integers and bools are added in 64 bits.")


def var(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Result:
    """The variance. Its divisor is the number of elements less `correction`, which NumPy calls `ddof`."""
    return _call("var", x, axis=axis, correction=correction or ddof, keepdims=keepdims)


def std(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Result:
    """The square root of `var`."""
    return _call("std", x, axis=axis, correction=correction or ddof, keepdims=keepdims)


def cumulative_sum(
    x: Operand,
    /,
    axis: SupportsIndex | None = None,
    dtype: _DTypeLike | None = None,
    *,
    include_initial: bool = False,
) -> Result:
    """The running sums along an axis, which only a vector need not name. `include_initial` puts 0 first."""
    return _call("cumulative_sum", x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumulative_prod(
    x: Operand,
    /,
    axis: SupportsIndex | None = None,
    dtype: _DTypeLike | None = None,
    *,
    include_initial: bool = False,
) -> Result:
    """The running products, as for `cumulative_sum`."""
    return _call("cumulative_prod", x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumsum(x: Operand, /, axis: SupportsIndex | None = None, dtype: _DTypeLike | None = None) -> Result:
    """NumPy's name for `cumulative_sum`. With no axis, `x` is flattened."""
    return cumulative_sum(_call("reshape", x, sizes=-1) if axis is None else x, axis, dtype)


def softmax(x: Operand, /, axis: SupportsIndex = -1, *, dim: SupportsIndex | None = None) -> Result:
    """`exp(x)`, scaled to sum to 1 along an axis, which PyTorch calls `dim`."""
    return _call("softmax", x, axis=axis if dim is None else dim)


def log_softmax(x: Operand, /, axis: SupportsIndex = -1, *, dim: SupportsIndex | None = None) -> Result:
    """The logarithm of `softmax`, without underflow."""
    return _call("log_softmax", x, axis=axis if dim is None else dim)
