"""Interpolation and sampling. Positions have PyTorch's precision, so the same pixels are read."""

import itertools
import math
from collections.abc import Sequence

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten import whole  # noqa: F401
from tensorkiln._torch.aten.formulas import (
    Expr,
    Ints,
    Result,
    Size,
    Tensor,
    compute,
    convert,
    is_float,
    maximum,
    minimum,
    most,
    only_if,
    put,
    same,
    select,
    widen,
)
from tensorkiln._torch.aten.table import lowers, refuse


def _step(size: Size, count: Size, factor: float | None, aligns: bool, dtype: tk.DType) -> Expr:
    """The distance in the source between two results."""
    if aligns:
        return select(count > 1, convert(size - 1, dtype) / convert(most(count - 1, 1), dtype), 0)
    return convert(1 / factor, dtype) if factor else convert(size, dtype) / convert(count, dtype)


def _nearest(
    i: Expr, size: Size, count: Size, factor: float | None, is_exact: bool, snaps: Expr, dtype: tk.DType
) -> Expr:
    for times in range(1, 33):
        if same(size * times, count) and factor in (None, times):
            return i // times
    place = _step(size, count, factor, False, dtype) * (i.astype(dtype) + (0.5 if is_exact else 0))
    index = minimum(te.floor(place.astype("float32")).astype("int64"), size - 1)
    if is_exact:
        return index
    return select(
        te.all(snaps, te.add(count, 0).equal(size)),
        i,
        select(te.all(snaps, te.add(count, 0).equal(2 * size)), i // 2, index),
    )


def _cubic(distance: Expr, a: float) -> Expr:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return select(distance <= 1, near, ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a)


def _taps(
    i: Expr, size: Size, count: Size, step: Expr, aligns: bool, is_cubic: bool
) -> list[tuple[Expr, Expr]]:
    """Indices and their weights."""
    # PyTorch's kernel rounds this once, with a fused multiply-add.
    centred = (step.astype("float64") * (i.astype("float64") + 0.5) - 0.5).astype(step.dtype)
    place = step * i.astype(step.dtype) if aligns else centred
    is_copy = te.add(count, 0).equal(size) & (not is_cubic)
    place = select(is_copy, i.astype(step.dtype), place if is_cubic else maximum(place, 0))
    index = minimum(te.floor(place).astype("int64"), size - 1)
    t = minimum(maximum(place - index.astype(step.dtype), 0), 1)
    if is_cubic:
        return [(index + k, _cubic(abs(t - k), -0.75)) for k in range(-1, 3)]
    return [(index, 1 - t), (select(is_copy, index, index + 1), t)]


def _blend(x: Tensor, axis: int, count: Size, factor: float | None, aligns: bool, is_cubic: bool) -> Tensor:
    size = x.shape[axis]
    step = _step(size, count, factor, aligns, x.dtype)

    def element(*i: Expr) -> Expr:
        taps = _taps(i[axis], size, count, step, aligns, is_cubic)
        terms = [x(*put(i, axis, maximum(minimum(index, size - 1), 0))) * weight for index, weight in taps]
        return sum(terms[1:], terms[0])

    return compute(put(x.shape, axis, count), element)


def _filter(x: Tensor, axis: int, count: Size, factor: float | None, aligns: bool, is_cubic: bool) -> Tensor:
    """With antialiasing, the filter is as wide as the step."""
    size = x.shape[axis]
    step = _step(size, count, factor, aligns, x.dtype)
    stretch = maximum(step, 1)
    reach = stretch * (2 if is_cubic else 1)

    def element(*i: Expr) -> Expr:
        centre = step * (i[axis].astype(x.dtype) + 0.5)
        first, end = ((centre + side + 0.5).astype("int64") for side in (-reach, reach))
        k = te.reduce_axis((maximum(first, 0), minimum(end, size)))
        distance = abs((k.astype(x.dtype) - centre + 0.5) / stretch)
        weight = select(distance < 2, _cubic(distance, -0.5), 0) if is_cubic else maximum(1 - distance, 0)
        blended = te.sum(x(*put(i, axis, k)) * weight, k) / te.sum(weight, k)
        return only_if(te.add(count, 0).equal(size), x(*i), blended)

    return compute(put(x.shape, axis, count), element)


@lowers("tensorkiln::interpolate")
def _interpolate(
    out: Result,
    x: Tensor,
    name: str,
    size: Ints,
    aligns: bool,
    factors: Sequence[float] | None,
    is_channels_last: bool,
) -> Tensor:
    axes = [(axis, out.shape[axis], factors[axis - 2] if factors else None) for axis in range(2, x.ndim)]
    if "nearest" in name:
        dtype = tk.float64 if x.dtype == tk.float64 else tk.float32
        # PyTorch's kernel for channels-last and small images ignores a factor that keeps or doubles a size.
        snaps = te.any(
            te.all(is_channels_last, x.shape[1] > 3), te.all(x.ndim == 4, sum(out.shape[2:]) <= 128)
        )
        return compute(
            out.shape,
            lambda *i: x(
                *i[:2], *(_nearest(i[a], x.shape[a], n, f, "exact" in name, snaps, dtype) for a, n, f in axes)
            ),
        )
    if not is_float(x.dtype):
        raise refuse("integers are not supported")
    x = widen(x)
    for axis, count, factor in reversed(axes):
        x = (_filter if name.endswith("aa") else _blend)(x, axis, count, factor, aligns, "cubic" in name)
    return x


def _padded(place: Expr, size: Size, padding: int, aligns: bool, nan: Expr) -> Expr:
    """`padding` is 0 for zeros, 1 for the border and 2 for reflection."""
    last = convert(size - 1, place.dtype)
    if padding == 2:
        low, span = (0, last) if aligns else (-0.5, last + 1)
        extra = te.truncmod(abs(place - low), 2 * span)
        place = select(span == 0, 0, minimum(extra, 2 * span - extra) + low)
    return select(place == place, minimum(maximum(place, 0), last), nan) if padding else place


@lowers("grid_sampler_2d grid_sampler_3d")
def _grid_sample(out: Result, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    """`mode` is 0 for linear, 1 for nearest and 2 for cubic."""
    x, grid, is_flat = widen(x), widen(grid), x.ndim == 4

    def taps(position: Expr, size: Size) -> list[tuple[Expr, Expr]]:
        """Places and their weights, along one axis."""
        last = convert(size - 1, grid.dtype)
        place = (position + 1) * (last / 2) if aligns else (position + 1) * ((last + 1) / 2) - 0.5

        def padded(place: Expr) -> Expr:
            return _padded(place, size, padding, aligns, 0 if is_flat else last)

        place = place if mode == 2 else padded(place)
        first, t = te.floor(place), place - te.floor(place)
        if mode == 2:
            return [(padded(first + k), _cubic(abs(t - k), -0.75)) for k in range(-1, 3)]
        return [(te.round(place), 1)] if mode == 1 else [(first, 1 - t), (first + 1, t)]

    def element(n: Expr, c: Expr, *i: Expr) -> Expr:
        sizes, total = x.shape[2:], 0
        for corner in itertools.product(
            *(taps(grid(n, *i, len(i) - 1 - k), size) for k, size in enumerate(sizes))
        ):
            places, weight = [place for place, _ in corner], math.prod(weight for _, weight in corner)
            inside = te.all(
                [(place >= 0) & (place < size) for place, size in zip(places, sizes, strict=True)]
            )
            value = x(n, c, *(place.astype("int64") for place in places))
            # PyTorch has two kinds of kernel, and in one a position that is NaN gives NaN.
            total += (
                only_if(inside, value, 0) * weight
                if is_flat or mode == 2
                else only_if(inside, value * weight, 0)
            )
        return total

    return compute(out.shape, element)
