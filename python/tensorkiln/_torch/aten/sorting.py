"""Sorting, and what is found by it. A NaN is greater than every number."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln._torch.aten.formulas import (
    Expr,
    Result,
    Size,
    Tensor,
    along,
    at,
    bit_length,
    cast,
    compute,
    convert,
    drop,
    each,
    flatten,
    full,
    iterate,
    maximum,
    only_if,
    promoted,
    provided,
    put,
    reshape,
    same,
    select,
)
from tensorkiln._torch.aten.indexing import nonzero, scatter
from tensorkiln._torch.aten.table import lowers


def top(x: Tensor, axis: int, count: Size, largest: bool) -> Any:
    """Values and indices. Equal elements keep their order."""
    return tk.op(
        "TopK", cast(x, tk.uint8) if x.dtype == tk.bool else x, [count], axis=axis, largest=int(largest)
    )


def ascending(x: Tensor, axis: int) -> Any:
    return top(x, axis, x.shape[axis], False)


@lowers("sort sort.stable", is_determined=False)
def _sort(out: Sequence[Result], x: Tensor, *, dim: int, descending: bool, stable: bool | None = None) -> Any:
    x, axis = along(x, dim)
    return top(x, axis, x.shape[axis], descending)


@lowers("topk", is_determined=False)
def _topk(out: Sequence[Result], x: Tensor, k: Size, dim: int, largest: bool, is_sorted: bool) -> Any:
    return top(*along(x, dim), k, largest)


def _pick(parts: Sequence[Tensor], axis: int, rank: Tensor | Size) -> list[Tensor]:
    return [compute(put(x.shape, axis, 1), lambda *i, x=x: x(*put(i, axis, at(rank, i)))) for x in parts]


@lowers("kthvalue", is_determined=False)
def _kthvalue(out: Sequence[Result], x: Tensor, k: Size, dim: int, keepdim: bool) -> list[Tensor]:
    x, axis = along(x, dim)
    return _pick(top(x, axis, k, False), axis, k - 1)


def _median(name: str, skips_nan: bool) -> None:
    @lowers(f"{name}.dim")
    def lower(out: Any, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
        x, axis = along(x, dim)
        numbers, size = tk.sum(each(lambda v: v == v, x), axis, keepdims=True), x.shape[axis]
        rank = each(
            lambda n: maximum(n - 1, 0) // 2 if skips_nan else select(n < size, n, (n - 1) // 2), numbers
        )
        return _pick(ascending(x, axis), axis, rank)

    @lowers(name)
    def of_all(out: Result, x: Tensor) -> Tensor:
        x = flatten(x)
        return full((), math.nan, x.dtype) if same(x.shape[0], 0) else lower(out, x, 0, False)[0]


_median("median", False)
_median("nanmedian", True)


def search(shape: Sequence[Size], size: Size, goes_after: Callable[[Sequence[Expr], Expr], Expr]) -> Tensor:
    """By bisection, the first position below `size` that the result at an index does not go after."""

    def halve(_: Expr, low: Tensor, high: Tensor) -> list[Tensor]:
        middle = each(lambda low, high: (low + high) >> 1, low, high)
        rises = compute(shape, lambda *i: only_if(low(*i) < high(*i), goes_after(i, middle(*i)), False))
        return [
            each(lambda r, m, low: select(r, m + 1, low), rises, middle, low),
            each(select, rises, high, middle),
        ]

    start = full(shape, 0, tk.int64)
    shape = start.shape  # A size that is data has become a symbol.
    return start if same(size, 0) else iterate(bit_length(size), halve, start, full(shape, size, tk.int64))[0]


@lowers("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    out: Result,
    edges: Tensor,
    x: Tensor | Expr,
    *,
    right: bool,
    out_int32: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype = promoted(edges, x)

    def goes_after(i: Sequence[Expr], k: Expr) -> Expr:
        row = i[: edges.ndim - 1]
        edge, value = (
            convert(edges(*row, k if sorter is None else sorter(*row, k)), dtype),
            convert(at(x, i), dtype),
        )
        return ~(edge > value) if right or side == "right" else ~(edge >= value)

    return search(out.shape, edges.shape[-1], goes_after)


lowers("bucketize.Tensor bucketize.Scalar")(
    lambda out, x, edges, *, out_int32, right: searchsorted(out, edges, x, right=right)
)


@lowers("isin.Tensor_Tensor")
def _isin(out: Result, x: Tensor, among: Tensor, *, assume_unique: bool, invert: bool) -> Tensor:
    dtype = promoted(x, among)
    return tk.isin(cast(x, dtype), cast(among, dtype), invert=invert)


@lowers("mode", is_determined=False)
def _mode(out: Sequence[Result], x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    x, axis = along(x, dim)
    values, indices = ascending(x, axis)
    firsts = search(x.shape, x.shape[axis], lambda i, k: values(*put(i, axis, k)) < values(*i))
    lengths = compute(x.shape, lambda *i: select(values(*i) == values(*i), i[axis] - firsts(*i), 0))
    return _pick([values, indices], axis, tk.argmax(lengths, axis, keepdims=True))


@lowers("repeat_interleave.Tensor")
def _repeat_interleave(out: Result, counts: Tensor, *, output_size: Size) -> Tensor:
    counts = each(lambda n: provided(n >= 0, n, "the repeats"), counts)
    ends, total = tk.cumulative_sum(counts), tk.sum(counts)()
    found = search(
        [total if output_size is None else output_size], counts.shape[0], lambda i, k: ends(k) <= i[0]
    )
    return (
        found
        if output_size is None
        else each(lambda k: provided(total == output_size, k, "output_size"), found)
    )


# Distinct elements, or slices. No NaN equals another.


def _runs(x: Tensor, axis: int) -> list[Tensor]:
    """The first slice of each run of equal ones, each slice's run, and the runs' lengths."""
    size = x.shape[axis]
    differs = compute(x.shape, lambda *i: x(*i) != x(*put(i, axis, maximum(i[axis] - 1, 0))))
    changes = tk.any(differs, tuple(drop(range(x.ndim), axis)))
    is_first = compute([size], lambda k: (k == 0) | changes(k))
    starts = nonzero(is_first)
    count = starts.shape[1]
    return [
        compute(put(x.shape, axis, count), lambda *i: x(*put(i, axis, starts(0, i[axis])))),
        tk.cumulative_sum(is_first) - 1,
        compute([count], lambda k: only_if(k + 1 < count, starts(0, k + 1), size) - starts(0, k)),
    ]


def _distinct(
    out: Sequence[Result], x: Tensor, dim: int | None, sorts: bool, wanted: Sequence[bool]
) -> list[Tensor]:
    rows, axis = (flatten(x), 0) if dim is None else along(x, dim)
    if sorts:
        # Slices are ordered by their ranks among the distinct ones.
        order = ascending(rows if rows.ndim == 1 else tk.op("Unique", rows, axis=axis, outputs=3)[2], 0)[1]
        rows = tk.take(rows, order, axis)
    values, inverse, counts = _runs(rows, axis)
    if sorts:
        inverse = scatter(inverse, 0, order, inverse, None)
    extras = reshape(inverse, x.shape) if dim is None else inverse, counts
    # What was not asked for is not always recorded as empty.
    return [values, *(part if wants else None for part, wants in zip(extras, wanted, strict=True))]


lowers("_unique2")(lambda out, x, sorts, inverse, counts: _distinct(out, x, None, True, [inverse, counts]))
lowers("unique_dim")(
    lambda out, x, dim, sorts, inverse, counts: _distinct(out, x, dim, True, [inverse, counts])
)
lowers("unique_consecutive")(
    lambda out, x, inverse, counts, dim: _distinct(out, x, dim, False, [inverse, counts])
)
