"""Histograms."""

import math
from collections.abc import Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    Expr,
    Ints,
    Result,
    Size,
    Tensor,
    axis_over,
    cast,
    compute,
    convert,
    each,
    flat_index,
    flatten,
    full,
    minimum,
    narrow,
    provided,
    reshape,
    same,
    select,
    widen,
)
from tensorkiln._torch.aten.indexing import scatter
from tensorkiln._torch.aten.sorting import searchsorted
from tensorkiln._torch.aten.table import lowers


def _tally(count: Size, bins: Tensor, weights: Tensor | None, dtype: tk.DType) -> Tensor:
    weights = full(bins.shape, 1, dtype) if weights is None else cast(flatten(weights), dtype)
    return scatter(full([count], 0, dtype), 0, bins, weights, "sum")


@lowers("bincount")
def _bincount(out: Result, x: Tensor, weights: Tensor | None, least_length: Size) -> Tensor:
    k = axis_over(x.shape[0])
    count = te.max(x(k).astype("int64") + 1, axis=k, init=least_length)
    return _tally(count, x, weights, out.dtype)


def _range(x: Tensor, given: Sequence[float] | None) -> tuple[Expr, Expr]:
    if given is None and not same(x.shape[0], 0):
        low, high = tk.min(x)(), tk.max(x)()
        return provided(te.isfinite(low) & te.isfinite(high), low, "the range, which must be finite"), high
    low, high = given or (0, 1)
    return convert(low, x.dtype), convert(high, x.dtype)


def _edges(x: Tensor, count: int, given: Sequence[float] | None) -> Tensor:
    low, high = _range(x, given)
    low, high = select(low == high, low - 0.5, low), select(low == high, high + 0.5, high)
    step = (high - low) / count
    return compute(
        [count + 1], lambda i: select(i < (count + 1) // 2, low + step * i, high - step * (count - i))
    )


def _histogram(
    columns: Sequence[Tensor], edges: Sequence[Tensor], weights: Tensor | None, density: bool
) -> Tensor:
    shape, dtype = [e.shape[0] - 1 for e in edges], columns[0].dtype
    found = [
        searchsorted(Result(x.shape, tk.int64), e, x, right=True) for x, e in zip(columns, edges, strict=True)
    ]

    def place(k: Expr) -> Expr:
        """The last bin has its right edge too, and one more takes what is outside."""
        inside = [(e(0) <= x(k)) & (x(k) <= e(n)) for x, e, n in zip(columns, edges, shape, strict=True)]
        bins = [minimum(after(k), n) - 1 for after, n in zip(found, shape, strict=True)]
        return select(te.all(inside), flat_index(bins, shape), math.prod(shape))

    counts = _tally(math.prod(shape) + 1, compute(columns[0].shape, place), weights, dtype)
    counts = reshape(narrow(counts, 0, 0, math.prod(shape)), shape)
    if not density:
        return counts
    total = tk.sum(counts)()
    return compute(
        shape,
        lambda *i: counts(*i) / total / math.prod(e(k + 1) - e(k) for e, k in zip(edges, i, strict=True)),
    )


@lowers("histogram.bin_ct histogram.bins_tensor")
def _histogram_of_all(
    out: Any, x: Tensor, bins: int | Tensor, *, weight: Tensor | None, density: bool, range: Any = None
) -> list[Tensor]:
    x = flatten(x)
    edges = bins if isinstance(bins, te.Tensor) else _edges(x, bins, range)
    return [_histogram([x], [edges], weight, density), edges]


def _columns(x: Tensor) -> list[Tensor]:
    x = reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    return [compute(x.shape[:1], lambda k, axis=axis: x(k, axis)) for axis in range(x.shape[1])]


@lowers("_histogramdd_bin_edges")
def _bin_edges(
    out: Any, x: Tensor, bins: Ints, *, range: Any, weight: Tensor | None, density: bool
) -> list[Tensor]:
    return [_edges(c, bins[k], range and range[2 * k : 2 * k + 2]) for k, c in enumerate(_columns(x))]


@lowers("_histogramdd_from_bin_cts _histogramdd_from_bin_tensors")
def _histogramdd(
    out: Result, x: Tensor, bins: Any, *, weight: Tensor | None, density: bool, range: Any = None
) -> Tensor:
    if not isinstance(bins[0], te.Tensor):
        bins = _bin_edges(out, x, bins, range=range, weight=weight, density=density)
    return _histogram(_columns(x), bins, weight, density)


@lowers("histc")
def _histc(out: Result, x: Tensor, count: int, low: Expr, high: Expr) -> Tensor:
    x = flatten(widen(x))
    low, high = _range(x, None if low == high and not same(x.shape[0], 0) else (low, high))
    low, high = select(low == high, low - 1, low), select(low == high, high + 1, high)

    def place(v: Expr) -> Expr:
        return select(
            (low <= v) & (v <= high),
            minimum(((v - low) * count / (high - low)).astype("int64"), count - 1),
            count,
        )

    return narrow(_tally(count + 1, each(place, x), None, tk.int64), 0, 0, count)
