"""Pooling: a reduction over a window on each of the last axes."""

import dataclasses
import math
from collections.abc import Callable, Sequence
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
    compute,
    convert,
    flat_index,
    full,
    known,
    least,
    lowest,
    maximum,
    minimum,
    most,
    only_if,
    reshape,
    same,
    select,
    widen,
)
from tensorkiln._torch.aten.indexing import scatter
from tensorkiln._torch.aten.table import lowers


@dataclasses.dataclass(frozen=True)
class _Slide:
    """The windows on one axis. Both functions take the indices of a result."""

    taps: Size
    start: Callable[..., Expr]
    end: Callable[..., Expr] | None = None
    """Given if a window may stick out, of the image or of its own share of it."""
    dilation: int = 1


def _fold(
    fold: Callable[..., Expr],
    slides: Sequence[_Slide],
    i: Sequence[Expr],
    term: Callable[[list[Expr]], Expr],
    outside: Expr,
) -> Expr:
    taps = [axis_over(slide.taps) for slide in slides]
    positions = [slide.start(*i) + tap * slide.dilation for slide, tap in zip(slides, taps, strict=True)]
    inside = [
        test
        for slide, position in zip(slides, positions, strict=True)
        if slide.end
        for test in (position >= 0, position < slide.end(*i))
    ]
    return fold(only_if(te.all(inside), term([*i[: -len(slides)], *positions]), outside), axis=taps)


def _largest(out: Sequence[Result], x: Tensor, slides: Sequence[_Slide]) -> list[Tensor]:
    x, image = widen(x), x.shape[-len(slides) :]
    values = compute(out[0].shape, lambda *i: _fold(te.max, slides, i, lambda at: x(*at), lowest(x.dtype)))

    def position(*i: Expr) -> Expr:
        """That of the first greatest element, or of the last NaN."""

        def offset(at: Sequence[Expr]) -> Expr:
            return convert(flat_index(at[-len(slides) :], image), tk.int64)

        none = te.max_value("int64")
        first = _fold(te.min, slides, i, lambda at: select(x(*at) == values(*i), offset(at), none), none)
        last = _fold(te.max, slides, i, lambda at: select(x(*at) != x(*at), offset(at), -1), -1)
        return select(last >= 0, last, first)

    return [values, compute(out[1].shape, position)]


def _sums(out: Result, x: Tensor, slides: Sequence[_Slide]) -> Tensor:
    x = widen(x)
    return compute(out.shape, lambda *i: _fold(te.sum, slides, i, lambda at: x(*at), 0))


def _per_axis(values: int | Ints, rank: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * rank if len(values) == 1 else values


def _regular(
    x: Tensor, axis: int, taps: int, stride: int, padding: int, dilation: int, ceil_mode: bool
) -> _Slide:
    end = (lambda *_: x.shape[axis]) if padding or ceil_mode else None
    return _Slide(taps, lambda *i: i[axis] * stride - padding, end, dilation)


def _adaptive(x: Tensor, axis: int, count: Size) -> _Slide:
    size, count = x.shape[axis], most(count, 1)
    if same(known(size % count), 0):
        return _Slide(size // count, lambda *i: i[axis] * (size // count))
    return _Slide(
        least(size // count + 2, size),
        lambda *i: i[axis] * size // count,
        lambda *i: ((i[axis] + 1) * size + count - 1) // count,
    )


def _define(rank: int) -> None:
    axes = range(-rank, 0)

    def regular(
        x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: int | Ints, ceil: bool
    ) -> Any:
        settings = (_per_axis(values, rank) for values in (kernel, stride or kernel, padding, dilation))
        return [_regular(x, axis, k, s, p, d, ceil) for axis, k, s, p, d in zip(axes, *settings, strict=True)]

    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(
        out: Any, x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool
    ) -> Any:
        return _largest(out, x, regular(x, kernel, stride, padding, dilation, ceil))

    @lowers(f"max_pool{rank}d_with_indices_backward")
    def max_pool_gradient(
        out: Result, new: Tensor, x: Tensor, k: Ints, s: Ints, p: Ints, d: Ints, ceil: bool, index: Tensor
    ) -> Tensor:
        """The indices say all that the window's settings would."""
        zeros, new, index = (
            reshape(part, [*part.shape[:-rank], math.prod(part.shape[-rank:])])
            for part in (full(out.shape, 0, out.dtype), new, index)
        )
        return scatter(zeros, x.ndim - rank, index, new, "sum")

    @lowers(f"avg_pool{rank}d")
    def avg_pool(
        out: Result,
        x: Tensor,
        kernel: Ints,
        stride: Ints,
        padding: Ints,
        ceil: bool,
        counts_padding: bool,
        divisor: int,
    ) -> Tensor:
        slides = regular(x, kernel, stride, padding, 1, ceil)
        sums = _sums(out, x, slides)

        def element(*i: Expr) -> Expr:
            count = 1
            for axis, slide, extra in zip(axes, slides, _per_axis(padding, rank), strict=True):
                start, extra = slide.start(*i), extra if counts_padding else 0
                is_whole = not slide.end or (counts_padding and not ceil)
                count *= (
                    slide.taps
                    if is_whole
                    else minimum(start + slide.taps, x.shape[axis] + extra) - maximum(start, -extra)
                )
            return te.div(sums(*i), convert(divisor or count, sums.dtype))

        return compute(out.shape, element)

    @lowers(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(out: Sequence[Result], x: Tensor, size: Ints) -> list[Tensor]:
        return _largest(out, x, [_adaptive(x, axis, out[0].shape[axis]) for axis in axes])

    @lowers(f"_adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(out: Result, x: Tensor, size: Ints) -> Tensor:
        slides = [_adaptive(x, axis, out.shape[axis]) for axis in axes]
        sums = _sums(out, x, slides)

        def element(*i: Expr) -> Expr:
            count = math.prod(
                slide.end(*i) - slide.start(*i) if slide.end else slide.taps for slide in slides
            )
            return sums(*i) / convert(count, sums.dtype)

        return compute(out.shape, element)

    @lowers(f"fractional_max_pool{rank}d")
    def fractional_max_pool(
        out: Sequence[Result], x: Tensor, kernel: Ints, size: Ints, samples: Tensor
    ) -> Any:
        def slide(axis: int, taps: int) -> _Slide:
            room, last = x.shape[axis] - taps, out[0].shape[axis] - 1
            step = convert(room, samples.dtype) / convert(most(last, 1), samples.dtype)

            def start(*i: Expr) -> Expr:
                # In two dimensions the samples are for the width first.
                u = samples(
                    i[0] if x.ndim == rank + 2 else 0, i[-rank - 1], -1 - axis if rank == 2 else rank + axis
                )
                shift = ((i[axis].astype(u.dtype) + u) * step).astype("int64") - (u * step).astype("int64")
                return select(i[axis] == last, room, shift)

            return _Slide(taps, start)

        return _largest(out, x, [slide(*pair) for pair in zip(axes, _per_axis(kernel, rank), strict=True)])


_define(2)
_define(3)
