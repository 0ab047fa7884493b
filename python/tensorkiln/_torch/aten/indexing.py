"""Reading and writing at indices that are data. Only Python's own indexing takes negative ones."""

import math
from collections.abc import Sequence

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    Expr,
    Ints,
    Result,
    Size,
    Tensor,
    along,
    at,
    broadcast_shape,
    cast,
    checked,
    compute,
    convert,
    each,
    expand,
    flatten,
    full,
    highest,
    is_integral,
    lowest,
    maximum,
    narrow,
    only_if,
    provided,
    put,
    reshape,
    same,
    select,
    widen,
)
from tensorkiln._torch.aten.reductions import norm
from tensorkiln._torch.aten.table import lowers, refuse


@lowers("embedding")
def _embedding(
    out: Result, table: Tensor, ids: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    """The last three are about gradients."""
    return compute(out.shape, lambda *i: table(ids(*i[:-1]), i[-1]))


@lowers("index_select")
def _index_select(out: Result, x: Tensor, dim: int, index: Tensor) -> Tensor:
    (x, axis), index = along(x, dim), flatten(index)
    return compute(put(x.shape, axis, index.shape[0]), lambda *i: x(*put(i, axis, index(i[axis]))))


@lowers("gather")
def _gather(out: Result, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    (x, axis), (index, _) = along(x, dim), along(index, dim)
    return compute(index.shape, lambda *i: x(*put(i, axis, index(*i))))


lowers("take")(lambda out, x, index: tk.take(flatten(x), index, axis=0))


def nonzero(x: Tensor) -> Tensor:
    """With a row for each axis."""
    return tk.op("NonZero", x)


lowers("nonzero")(lambda out, x: tk.permute_dims(narrow(nonzero(along(x, 0)[0]), 0, 0, x.ndim)))


@lowers("nonzero_static")
def _nonzero_static(out: Result, x: Tensor, *, size: Size, fill_value: int) -> Tensor:
    found = nonzero(x)
    return compute(out.shape, lambda k, axis: only_if(k < found.shape[1], found(axis, k), fill_value))


@lowers("masked_select")
def _masked_select(out: Result, x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shape(x, mask)
    return tk.op("Compress", flatten(expand(x, shape)), flatten(expand(mask, shape)))


@lowers("masked_scatter")
def _masked_scatter(out: Result, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask, source = expand(mask, out.shape), flatten(source)
    counts = reshape(tk.cumulative_sum(flatten(mask)), out.shape)
    return compute(out.shape, lambda *i: only_if(mask(*i), source(counts(*i) - 1), at(x, i)))


# Python's indexing


class _Selection:
    """The axes that a list of indices picks from, with each mask replaced by its positions."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self.indices: dict[int, Tensor] = {}
        axis = 0
        for index in indices:
            if index is not None and index.dtype in (tk.bool, tk.uint8):
                if not index.ndim:
                    raise refuse("a mask has no axes")
                found = nonzero(index)
                for row in range(index.ndim):
                    self.indices[axis + row] = compute(found.shape[1:], lambda k, f=found, r=row: f(r, k))
                axis += index.ndim - 1
            elif index is not None:
                self.indices[axis] = index
            axis += 1
        self.others = [axis for axis in range(x.ndim) if axis not in self.indices]
        self.shape = broadcast_shape(*self.indices.values())
        first, last = min(self.indices), max(self.indices)
        # The indices' axes take the place of those that they pick from, unless those lie apart.
        self.place = first if last - first + 1 == len(self.indices) else 0
        kept = [x.shape[axis] for axis in self.others]
        self.result_shape = [*kept[: self.place], *self.shape, *kept[self.place :]]


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(out: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    chosen = _Selection(x, indices)
    first, end = chosen.place, chosen.place + len(chosen.shape)

    def element(*i: Expr) -> Expr:
        source = dict(zip(chosen.others, i[:first] + i[end:], strict=True))
        for axis, index in chosen.indices.items():
            position = at(index, i[first:end]).astype("int64")
            source[axis] = select(position < 0, position + x.shape[axis], position)
        return x(*(source[axis] for axis in range(x.ndim)))

    return compute(chosen.result_shape, element)


@lowers("index_put _unsafe_index_put")
def _index_put(
    out: Result, x: Tensor, indices: Sequence[Tensor | None], new: Tensor, accumulate: bool
) -> Tensor:
    new, given = (
        cast(new, x.dtype),
        [(axis, index) for axis, index in enumerate(indices) if index is not None],
    )
    while new.ndim and same(new.shape[0], 1):
        new = reshape(new, new.shape[1:])
    if len(given) == 1 and given[0][1].dtype in (tk.bool, tk.uint8) and not new.ndim:
        axis, mask = given[0]
        return compute(
            x.shape,
            lambda *i: select(
                mask(*i[axis : axis + mask.ndim]), x(*i) + new() if accumulate else new(), x(*i)
            ),
        )
    chosen = _Selection(x, indices)
    count = len(chosen.shape)
    places = tk.stack([expand(cast(index, tk.int64), chosen.shape) for index in chosen.indices.values()], -1)
    # With a mask, only a run knows how many values are needed.
    for size, needed in zip(reversed(new.shape), reversed(chosen.result_shape), strict=False):
        if not same(size, 1) and not same(size, needed):
            fits = convert(size, tk.int64) == needed
            places = each(lambda k, fits=fits: provided(fits, k, "the values, one for each place"), places)
    updates = tk.moveaxis(
        expand(new, chosen.result_shape), [chosen.place + k for k in range(count)], [*range(count)]
    )
    order = [*chosen.indices, *chosen.others]
    result = tk.op(
        "ScatterND", tk.permute_dims(x, order), places, updates, reduction="add" if accumulate else "none"
    )
    return tk.permute_dims(result, [order.index(axis) for axis in range(x.ndim)])


@lowers("put")
def _put(out: Result, x: Tensor, index: Tensor, new: Tensor, accumulate: bool) -> Tensor:
    return reshape(_index_put(out, flatten(x), [flatten(index)], flatten(new), accumulate), out.shape)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(out: Result, x: Tensor, dim: int, index: Tensor, value: Tensor | Expr) -> Tensor:
    x, axis = along(x, dim)
    return _index_put(out, x, [*[None] * axis, flatten(index)], full((), at(value, []), x.dtype), False)


# Scatters

_REDUCTIONS = {None: "none", "sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul"}
_REDUCTIONS |= {"amax": "max", "amin": "min"}


def scatter(
    x: Tensor, axis: int, index: Tensor, new: Tensor, reduce: str | None, include_self: bool = True
) -> Tensor:
    """`index` and `new` have one shape."""
    if any(same(size, 0) for size in index.shape):
        return x
    index, kind = each(lambda k: checked(k, x.shape[axis]), index), _REDUCTIONS[reduce]

    def apply(into: Tensor, values: Tensor, reduction: str) -> Tensor:
        return tk.op("ScatterElements", into, index, values, axis=axis, reduction=reduction)

    if include_self and reduce != "mean":
        return apply(x, new, kind)
    counts = apply(full(x.shape, 0, tk.int64), full(index.shape, 1, tk.int64), "add")
    if not include_self:
        identity = {"max": lowest, "min": highest}.get(
            kind, lambda dtype: convert(int(kind == "mul"), dtype)
        )(x.dtype)
        x = each(lambda old, count: select(count > 0, identity, old), x, counts)
    if reduce != "mean":
        return apply(x, new, kind)
    divide = te.floordiv if is_integral(x.dtype) else te.div
    return each(
        lambda total, count: divide(total, maximum(count + int(include_self), 1)),
        widen(apply(x, new, kind)),
        counts,
    )


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    out: Result,
    x: Tensor,
    dim: int,
    index: Tensor,
    new: Tensor | Expr,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    (x, axis), (index, _) = along(x, dim), along(index, 0)
    if any(same(size, 0) for size in index.shape):
        return x
    # The source may be larger than the index.
    new = (
        compute(index.shape, along(new, 0)[0])
        if isinstance(new, te.Tensor)
        else full(index.shape, new, x.dtype)
    )
    return scatter(x, axis, index, new, reduce, include_self)


lowers("scatter_add")(lambda out, x, dim, index, new: _scatter(out, x, dim, index, new, "sum"))


@lowers("index_reduce index_copy")
def _index_reduce(
    out: Result,
    x: Tensor,
    dim: int,
    index: Tensor,
    new: Tensor,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    (x, axis), (new, _), index = along(x, dim), along(new, 0), flatten(index)
    if not include_self or reduce == "mean":
        return scatter(x, axis, compute(new.shape, lambda *i: index(i[axis])), new, reduce, include_self)
    # Whole slices at a time.
    places = compute([index.shape[0], 1], lambda k, _: checked(index(k), x.shape[axis]))
    x, new = (tk.moveaxis(part, axis, 0) for part in (x, new))
    return tk.moveaxis(tk.op("ScatterND", x, places, new, reduction=_REDUCTIONS[reduce]), 0, axis)


@lowers("index_add")
def _index_add(out: Result, x: Tensor, dim: int, index: Tensor, new: Tensor, *, alpha: Expr) -> Tensor:
    return _index_reduce(
        out, x, dim, index, cast(each(lambda v: v * convert(alpha, v.dtype), new), x.dtype), "sum"
    )


@lowers("embedding_renorm")
def _embedding_renorm(out: Result, table: Tensor, ids: Tensor, limit: float, p: float) -> Tensor:
    ids = each(lambda k: checked(k, table.shape[0], wraps=True), flatten(ids))
    rows = tk.take(table, ids, 0)
    scaled = each(
        lambda v, n: select(n > limit, v * (limit / (n + 1e-7)), v), widen(rows), norm(rows, p, (1,), True)
    )
    return _index_reduce(out, table, 0, ids, cast(scaled, table.dtype))


@lowers("max_unpool2d max_unpool3d")
def _max_unpool(
    out: Result, x: Tensor, index: Tensor, size: Ints, stride: Ints = (), padding: Ints = ()
) -> Tensor:
    """The last two have only gone into the size."""
    kept = x.ndim - len(size)
    x, index = (reshape(part, [*x.shape[:kept], math.prod(x.shape[kept:])]) for part in (x, index))
    zeros = full([*out.shape[:kept], math.prod(size)], 0, x.dtype)
    return reshape(scatter(zeros, kept, index, x, None), out.shape)


@lowers("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    out: Sequence[Result],
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding: int,
) -> list[Tensor | None]:
    """The other results serve the gradient."""
    table, last = widen(table), offsets.shape[0] - 1

    def element(bag: Expr, column: Expr) -> Expr:
        k = te.reduce_axis(
            (offsets(bag), only_if(bag < last, offsets(bag + 1).astype("int64"), ids.shape[0]))
        )
        value, counts = table(ids(k), column), ids(k) != padding if padding >= 0 else True
        count = te.sum(convert(1, table.dtype), k, where=counts)
        if mode == 2:
            # PyTorch starts from a bag's first row, and passes over a NaN in any other.
            first = te.min(k.astype("int64"), axis=k, where=counts)
            start = only_if(count > 0, table(ids(first), column), 0)
            return te.max(select(value == value, value, -math.inf), axis=k, where=counts, init=start)
        total = te.sum(value if weights is None else value * weights(k), k, where=counts)
        return total / maximum(count, 1) if mode == 1 else total

    return [compute(out[0].shape, element), None, None, None]
