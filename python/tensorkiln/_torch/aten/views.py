"""Operators that only move elements."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    TORCH_DTYPES,
    Expr,
    Ints,
    Result,
    Size,
    Tensor,
    along,
    at,
    cast,
    compute,
    convert,
    drop,
    expand,
    flatten,
    from_end,
    full,
    has_shape,
    insert,
    least,
    make_complex,
    maximum,
    minimum,
    most,
    narrow,
    only_if,
    put,
    reshape,
    same,
    select,
)
from tensorkiln._torch.aten.table import lowers, refuse

lowers("alias detach clone lift_fresh lift_fresh_copy prims::view_of")(lambda out, x: x)
lowers("squeeze")(lambda out, x: reshape(x, out.shape))
lowers("view _unsafe_view view_copy squeeze.dim squeeze.dims unsqueeze")(
    lambda out, x, how: reshape(x, out.shape)
)
lowers("_reshape_alias")(lambda out, x, size, stride: reshape(x, out.shape))
lowers("expand")(lambda out, x, size, implicit: expand(x, out.shape))
lowers("permute permute_copy")(lambda out, x, dims: tk.permute_dims(x, dims))
lowers("t")(lambda out, x: tk.permute_dims(x))
lowers("transpose.int")(lambda out, x, a, b: tk.swapaxes(x, a, b) if x.ndim else x)
lowers("flip")(lambda out, x, dims: tk.flip(x, dims) if x.ndim and dims else x)
lowers("tril")(lambda out, x, k: tk.tril(x, k=k))
lowers("triu")(lambda out, x, k: tk.triu(x, k=k))
lowers("view_as_complex")(lambda out, x: compute(out.shape, lambda *i: make_complex(x(*i, 0), x(*i, 1))))


@lowers("view_as_real")
def view_as_real(out: Result, x: Tensor) -> Tensor:
    return compute([*x.shape, 2], lambda *i: select(i[-1] == 0, x(*i[:-1]).real, x(*i[:-1]).imag))


@lowers("view.dtype")
def _reinterpret(out: Result, x: Tensor, dtype: Any) -> Tensor:
    if dtype.itemsize != TORCH_DTYPES[x.dtype].itemsize:
        raise refuse("the dtypes differ in size")
    return tk.op("BitCast", x, to=out.dtype)


@lowers("prims::broadcast_in_dim")
def _broadcast_in_dim(out: Result, x: Tensor, shape: Ints, axes: Ints) -> Tensor:
    return compute(out.shape, lambda *i: at(x, [i[axis] for axis in axes]))


lowers("repeat")(lambda out, x, repeats: tk.tile(x, tuple(repeats)))


# Parts of one axis


def _bound(given: Size, size: Size, default: Size) -> Size:
    return default if given is None else least(most(from_end(given, size), 0), size)


@lowers("slice.Tensor")
def _slice(out: Result, x: Tensor, dim: int, start: Size, end: Size, step: Size) -> Tensor:
    axis = dim % x.ndim
    first = 0 if start is None else most(from_end(start, x.shape[axis]), 0)
    length = out.shape[axis]
    if length is None:
        length = (most(_bound(end, x.shape[axis], x.shape[axis]) - first, 0) + step - 1) // step
    if same(first, 0) and same(step, 1) and same(length, x.shape[axis]):
        return x
    return compute(put(x.shape, axis, length), lambda *i: x(*put(i, axis, first + i[axis] * step)))


@lowers("select.int")
def _select(out: Result, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = dim % x.ndim
    return compute(out.shape, lambda *i: x(*insert(i, axis, from_end(index, x.shape[axis]))))


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes")
def _split(out: Sequence[Result], x: Tensor, sizes: Size, dim: int) -> list[Tensor]:
    axis = dim % x.ndim
    lengths = [part.shape[axis] for part in out]
    return [narrow(x, axis, *run) for run in zip(itertools.accumulate([0, *lengths]), lengths, strict=False)]


lowers("unbind.int")(lambda out, x, dim: [_select(part, x, dim, k) for k, part in enumerate(out)])


@lowers("cat")
def _cat(out: Result, parts: Sequence[Tensor], dim: int) -> Tensor:
    # An empty vector goes with any shape.
    return tk.concat([cast(x, out.dtype) for x in parts if not has_shape(x, [0])], dim)


@lowers("unfold")
def _unfold(out: Result, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return expand(x, out.shape)
    axis = dim % x.ndim
    return compute(out.shape, lambda *i: x(*put(i[:-1], axis, i[axis] * step + i[-1])))


@lowers("diagonal")
def _diagonal(out: Result, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    shifts = {dim1 % x.ndim: max(-offset, 0), dim2 % x.ndim: max(offset, 0)}

    def element(*i: Expr) -> Expr:
        others = iter(i)
        return x(*(i[-1] + shifts[axis] if axis in shifts else next(others) for axis in range(x.ndim)))

    return compute(out.shape, element)


@lowers("roll")
def _roll(out: Result, x: Tensor, shifts: Sequence[Size], dims: Ints) -> Tensor:
    """Not `tk.roll`, since a shift may be data."""
    if not dims:
        return reshape(_roll(out, flatten(x), shifts, [0]), out.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x, axis = along(x, dim)
        size = most(x.shape[axis], 1)
        x = compute(x.shape, lambda *i, x=x, a=axis, n=size, s=shift: x(*put(i, a, (i[a] - s) % n)))
    return x


@lowers("im2col")
def _im2col(out: Result, x: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    *batch, channels, height, width = x.shape
    padded = pad(x, [padding[1]] * 2 + [padding[0]] * 2, 0)
    places = [
        (size + 2 * p - d * (k - 1) - 1) // s + 1
        for size, k, d, p, s in zip((height, width), kernel, dilation, padding, stride, strict=True)
    ]

    def element(*i: Expr) -> Expr:
        return padded(*i[:-4], *(i[k - 4] * dilation[k] + i[k - 2] * stride[k] for k in (0, 1)))

    return reshape(compute([*batch, channels, *kernel, *places], element), out.shape)


# Writing into a part


@lowers("slice_scatter")
def _slice_scatter(
    out: Result, x: Tensor, new: Tensor, dim: int, start: Size, end: Size, step: Size
) -> Tensor:
    axis = dim % x.ndim
    first, count = _bound(start, x.shape[axis], 0), new.shape[axis]

    def element(*i: Expr) -> Expr:
        offset = i[axis] - first
        inside = te.all(offset >= 0, offset // step < count, offset % step == 0)
        return only_if(inside, convert(new(*put(i, axis, offset // step)), x.dtype), x(*i))

    return x if same(count, 0) else compute(out.shape, element)


@lowers("select_scatter")
def _select_scatter(out: Result, x: Tensor, new: Tensor, dim: int, index: Size) -> Tensor:
    axis = dim % x.ndim
    place = from_end(index, x.shape[axis])
    return compute(
        out.shape, lambda *i: select(i[axis] == place, convert(at(new, drop(i, axis)), x.dtype), x(*i))
    )


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Result, x: Tensor, new: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    row, column = dim1 % x.ndim, dim2 % x.ndim

    def element(*i: Expr) -> Expr:
        others = [index for axis, index in enumerate(i) if axis not in (row, column)]
        value = new(*others, i[row] if offset >= 0 else i[column])
        return only_if(i[column] - i[row] == offset, convert(value, x.dtype), x(*i))

    return x if same(new.shape[-1], 0) else compute(out.shape, element)


# Padding. Its amounts come in pairs, from the last axis, and may be negative.


def pad(x: Tensor, amounts: Sequence[Size], value: Expr) -> Tensor:
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + [*zip(amounts[-2::-2], amounts[::-2], strict=True)]
    shape = [size + before + after for size, (before, after) in zip(x.shape, pairs, strict=True)]

    def element(*i: Expr) -> Expr:
        source = [index - before for index, (before, _) in zip(i, pairs, strict=True)]
        inside = [
            test
            for index, size, (before, after) in zip(source, x.shape, pairs, strict=True)
            if not (same(before, 0) and same(after, 0))
            for test in (index >= 0, index < size)
        ]
        return only_if(te.all(inside), x(*source), convert(value, x.dtype))

    return full(shape, value, x.dtype) if any(same(size, 0) for size in x.shape) else compute(shape, element)


lowers("constant_pad_nd")(lambda out, x, amounts, value: pad(x, amounts, value))


def _edge_padding(kind: str, source: Callable[[Expr, Size], Expr]) -> None:
    @lowers(" ".join(f"{kind}_pad{rank}d" for rank in (1, 2, 3)))
    def lower(out: Result, x: Tensor, amounts: Sequence[Size]) -> Tensor:
        kept = x.ndim - len(amounts) // 2

        def element(*i: Expr) -> Expr:
            moved = zip(i[kept:], amounts[-2::-2], x.shape[kept:], strict=True)
            return x(*i[:kept], *(source(index - before, size - 1) for index, before, size in moved))

        return compute(out.shape, element)


_edge_padding("replication", lambda i, last: minimum(maximum(i, 0), last))
_edge_padding("reflection", lambda i, last: minimum(maximum(i, -i), 2 * last - i))


# Positions in memory. `lowering` gives these their operand's whole storage, as a vector.


def _offset(indices: Sequence[Expr], strides: Sequence[Size], start: Size) -> Expr:
    return sum((index * stride for index, stride in zip(indices, strides, strict=True)), start)


@lowers("as_strided as_strided_copy")
def _as_strided(out: Result, storage: Tensor, size: Ints, strides: Sequence[Size], start: Size) -> Tensor:
    return compute(out.shape, lambda *i: storage(_offset(i, strides, start)))


@lowers("as_strided_scatter")
def _as_strided_scatter(
    out: Result, storage: Tensor, new: Tensor, size: Ints, strides: Sequence[Size], start: Size
) -> Tensor:
    places = compute([*new.shape, 1], lambda *i: convert(_offset(i[:-1], strides, start), tk.int64))
    return tk.op("ScatterND", storage, places, cast(new, storage.dtype))
