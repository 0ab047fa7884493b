"""Reductions, running totals and softmax."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    Expr,
    Ints,
    Result,
    Tensor,
    along,
    at,
    bit_length,
    cast,
    compute,
    convert,
    drop,
    each,
    full,
    iterate,
    maximum,
    minimum,
    provided,
    put,
    same,
    select,
    wide,
    widen,
    widest,
)
from tensorkiln._torch.aten.table import lowers


def axes_of(x: Tensor, dim: int | Ints | None) -> tuple[int, ...]:
    """No axes mean all of them."""
    dims = [dim] if isinstance(dim, int) else dim
    return tuple(axis % x.ndim for axis in dims) if dims and x.ndim else tuple(range(x.ndim))


def _reduction(names: str, function: Callable[..., Tensor], casts: bool = False) -> None:
    @lowers(names)
    def lower(out: Result, x: Tensor, *, dim: int | Ints | None = None, keepdim: bool = False) -> Tensor:
        return function(cast(x, out.dtype) if casts else x, axes_of(x, dim), keepdims=keepdim)


_reduction("sum sum.dim_IntList", tk.sum, casts=True)
_reduction("prod prod.dim_int", tk.prod, casts=True)
_reduction("mean mean.dim", tk.mean, casts=True)
_reduction("logsumexp", tk.logsumexp, casts=True)
_reduction("amax max", tk.max)
_reduction("amin min", tk.min)
_reduction("argmax", tk.argmax)
_reduction("argmin", tk.argmin)
_reduction("any any.dim", tk.any)
_reduction("all all.dim", tk.all)
lowers("any.dims")(lambda out, x, dim, keep: tk.any(x, () if dim == [] else axes_of(x, dim), keepdims=keep))
lowers("all.dims")(lambda out, x, dim, keep: tk.all(x, () if dim == [] else axes_of(x, dim), keepdims=keep))
lowers("prims::sum")(lambda out, x, dims: tk.sum(x, tuple(dims)))


def _with_positions(name: str, value: Callable[..., Tensor], position: Callable[..., Tensor]) -> None:
    lowers(name)(lambda out, x, dim, keep: [f(x, axes_of(x, dim), keepdims=keep) for f in (value, position)])


_with_positions("max.dim", tk.max, tk.argmax)
_with_positions("min.dim", tk.min, tk.argmin)


def _spread(name: str, function: Callable[..., Tensor]) -> None:
    @lowers(f"{name}.correction")
    def alone(out: Any, x: Tensor, dim: Ints | None, *, correction: float | None, keepdim: bool) -> Tensor:
        correction = 1 if correction is None else correction
        # As in PyTorch, the squares of large floats do not overflow.
        return function(cast(x, widest(x.dtype)), axes_of(x, dim), correction=correction, keepdims=keepdim)

    @lowers(f"{name}_mean.correction")
    def with_mean(out: Any, x: Tensor, dim: Ints | None, *, correction: float | None, keepdim: bool) -> Any:
        axes = axes_of(x, dim)
        mean = tk.mean(x, axes, keepdims=keepdim)
        # PyTorch's running mean becomes NaN at the element after an infinity.
        is_early = compute(
            x.shape, lambda *i: te.isinf(x(*i)) & te.any([i[a] < x.shape[a] - 1 for a in axes])
        )
        mean = each(
            lambda m, spoilt: select(spoilt, math.nan, m), mean, tk.any(is_early, axes, keepdims=keepdim)
        )
        return alone(out, x, dim, correction=correction, keepdim=keepdim), mean


_spread("var", tk.var)
_spread("std", tk.std)


def norm(x: Tensor, p: float, axes: tuple[int, ...], keepdims: bool = False) -> Tensor:
    x = tk.abs(widen(x))
    if math.isinf(p):
        return (tk.max if p > 0 else tk.min)(x, axes, keepdims=keepdims)
    if p == 0:
        return tk.count_nonzero(x, axes, keepdims=keepdims)
    total = tk.sum(x if p == 1 else tk.pow(x, p), axes, keepdims=keepdims)
    return total if p == 1 else tk.pow(total, 1 / p)


@lowers("linalg_vector_norm norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype norm.Scalar")
def _norm(out: Result, x: Tensor, p: float | None, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    if out.dtype == tk.float64:
        x = cast(x, widest(x.dtype))
    if any(same(size, 0) for size in x.shape) and p == math.inf:
        return full(out.shape, 0, out.dtype)
    return norm(x, 2 if p is None else p, axes_of(x, dim), keepdim)


lowers("dist")(
    lambda out, a, b, p: norm(each(lambda a, b: a - b, a, b), p, axes_of(each(te.add, a, b), None))
)


def _distance(gaps: Tensor, p: float) -> Tensor:
    """Unlike a norm, the count of a `p` of 0 is NaN if a gap is."""
    if p == 0:
        return tk.sum(each(lambda gap: minimum(te.ceil(abs(gap)), 1), gaps), -1)
    return norm(gaps, p, (gaps.ndim - 1,))


@lowers("_cdist_forward")
def _cdist(out: Result, a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    """The mode allows a quicker formula that is less exact."""
    a, b = widen(a), widen(b)
    gaps = compute(
        [*out.shape, a.shape[-1]], lambda *i: at(a, drop(i, len(i) - 2)) - at(b, drop(i, len(i) - 3))
    )
    if p == math.inf:
        gaps = each(lambda gap: select(gap == gap, gap, 0), gaps)  # PyTorch's maximum passes over a NaN here.
    return full(out.shape, 0, out.dtype) if same(a.shape[-1], 0) else _distance(gaps, p)


@lowers("_pdist_forward")
def _pdist(out: Result, x: Tensor, p: float) -> Tensor:
    count, (pairs,) = x.shape[0], out.shape

    def gap(k: Expr, column: Expr) -> Expr:
        # From the end, the rows have 1, 2, 3... pairs.
        back = pairs - 1 - k
        row = ((te.sqrt(8 * back.astype("float64") + 1) - 1) / 2).astype("int64")
        return x(count - 2 - row, column) - x(count - 1 - (back - row * (row + 1) // 2), column)

    return _distance(compute([pairs, x.shape[1]], gap), p)


# Along one axis, which the result keeps


def _running(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @lowers(name)
    def lower(out: Result, x: Tensor, dim: int) -> Tensor:
        # PyTorch keeps the running value in the next wider type.
        dtype = widest(out.dtype) if wide(out.dtype) == out.dtype else wide(out.dtype)
        return function(*along(cast(cast(x, out.dtype), dtype), dim))


_running("cumsum", tk.cumulative_sum)
_running("cumprod", tk.cumulative_prod)
_running("logcumsumexp", lambda x, axis: tk.op("LogCumSumExp", x, axis=axis))


def _running_extreme(name: str, is_better: Callable[[Expr, Expr], Expr]) -> None:
    @lowers(name)
    def lower(out: Sequence[Result], given: Tensor, dim: int) -> list[Tensor]:
        x, axis = along(given, dim)

        def double_reach(k: Expr, best: Tensor) -> list[Tensor]:
            def element(*i: Expr) -> Expr:
                own, earlier = (
                    best(*i),
                    best(*put(i, axis, maximum(i[axis] - (convert(1, tk.int64) << k), 0))),
                )
                new, old = x(*put(i, axis, own)), x(*put(i, axis, earlier))
                return select((new != new) | ((old == old) & is_better(new, old)), own, earlier)

            return [compute(x.shape, element)]

        (best,) = iterate(bit_length(x.shape[axis]), double_reach, compute(x.shape, lambda *i: i[axis]))
        return [tk.take_along_axis(x, best, axis), best]


_running_extreme("cummax", lambda a, b: a >= b)
_running_extreme("cummin", lambda a, b: a <= b)

lowers("_softmax")(lambda out, x, dim, to_float: tk.softmax(*along(cast(x, out.dtype), dim)))
lowers("_log_softmax")(lambda out, x, dim, to_float: tk.log_softmax(*along(cast(x, out.dtype), dim)))


@lowers("_softmax_backward_data")
def _softmax_gradient(out: Result, gradient: Tensor, y: Tensor, dim: int, input_dtype: Any) -> Tensor:
    (gradient, axis), (y, _) = along(widen(gradient), dim), along(widen(y), dim)
    return each(lambda g, y, total: y * (g - total), gradient, y, tk.sum(gradient * y, axis, keepdims=True))


def softmax_parts(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """A softmax that gives zeros for a row of -inf, and the logarithm of each row's total."""
    largest = tk.max(x, axis, keepdims=True)
    shift = each(lambda m: select(m == -math.inf, 0, m), largest)
    powers = each(lambda v, m: te.exp(v - m), x, shift)
    totals = each(lambda t: select(t == 0, 1, t), tk.sum(powers, axis, keepdims=True))
    return each(lambda p, t: p * (1 / t), powers, totals), each(lambda m, t: m + te.log(t), shift, totals)


lowers("_safe_softmax")(lambda out, x, dim: softmax_parts(*along(widen(cast(x, out.dtype)), dim))[0])


@lowers("segment_reduce")
def _segment_reduce(
    out: Result,
    x: Tensor,
    reduce: str,
    *,
    lengths: Tensor,
    offsets: Tensor,
    axis: int,
    unsafe: bool,
    initial: Expr,
) -> Tensor:
    x, axis = along(widen(x), axis)
    if offsets is None:
        offsets = tk.cumulative_sum(lengths, -1, include_initial=True)
        if not unsafe:
            ends, last, size = offsets, lengths.shape[-1], x.shape[axis]

            def validated(*i: Expr) -> Expr:
                rises = ends(*i[:-1], maximum(i[-1] - 1, 0)) <= ends(*i)
                return provided(rises & (ends(*i[:-1], last) == size), ends(*i), "the lengths")

            offsets = compute(ends.shape, validated)
    product = te.comm_reducer(lambda a, b: a * b, lambda dtype: convert(1, dtype))
    fold: Any = {"sum": te.sum, "mean": te.sum, "max": te.max, "min": te.min, "prod": product}[reduce]

    def element(*i: Expr) -> Expr:
        first, end = (offsets(*i[:axis], i[axis] + k) for k in (0, 1))
        k = te.reduce_axis((first, end))
        total = fold(x(*put(i, axis, k)), axis=k, init=initial)
        if reduce != "mean":
            return total
        return select(
            end > first, total / (end - first).astype(x.dtype), math.nan if initial is None else total
        )

    return compute(out.shape, element)
