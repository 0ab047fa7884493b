"""Products, convolution, attention and normalisation. Each sums half types in float32, and rounds once."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    Expr,
    Ints,
    Result,
    Size,
    Tensor,
    at,
    axis_over,
    cast,
    compute,
    convert,
    drop,
    each,
    full,
    insert,
    least,
    most,
    only_if,
    reshape,
    same,
    select,
    wide,
    widen,
)
from tensorkiln._torch.aten.reductions import softmax_parts
from tensorkiln._torch.aten.table import lowers, refuse

lowers("mm bmm mv dot")(lambda out, a, b: tk.matmul(a, b))
lowers("vdot")(lambda out, a, b: tk.matmul(tk.conj(a), b))
lowers("_int_mm")(lambda out, a, b: tk.op("MatMulInteger", a, b))


def _dot(a: Expr, b: Expr, axes: Expr) -> Expr:
    return te.sum(a.astype(wide(a.dtype)) * b.astype(wide(b.dtype)), axes)


def _added_product(name: str, product: Callable[..., Expr]) -> None:
    @lowers(name)
    def lower(out: Result, c: Tensor, a: Tensor, b: Tensor, *, beta: Expr, alpha: Expr) -> Tensor:
        dtype = wide(out.dtype)
        sums = compute(out.shape, lambda *i: product(a, b, axis_over(a.shape[-1]), *i))

        def element(*i: Expr) -> Expr:
            # With a beta of 0, not even a NaN is read.
            result = sums(*i) * convert(alpha, dtype)
            return result if same(beta, 0) else result + convert(at(c, i), dtype) * convert(beta, dtype)

        return compute(out.shape, element)


def _summed_over_batch(a: Tensor, b: Tensor, k: Expr, i: Expr, j: Expr) -> Expr:
    n = axis_over(a.shape[0])
    return _dot(a(n, i, k), b(n, k, j), [n, k])


_added_product("addmm", lambda a, b, k, i, j: _dot(a(i, k), b(k, j), k))
_added_product("addmv", lambda a, b, k, i: _dot(a(i, k), b(k), k))
_added_product("baddbmm", lambda a, b, k, n, i, j: _dot(a(n, i, k), b(n, k, j), k))
_added_product("addbmm", _summed_over_batch)


@lowers("convolution", static="stride padding dilation output_padding groups")
def _convolution(
    out: Result,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    def per_axis(values: Ints) -> list[int]:
        return list(values) * (x.ndim - 2 if len(values) == 1 else 1)

    window: dict[str, Any] = {
        "strides": per_axis(stride),
        "pads": per_axis(padding) * 2,
        "dilations": per_axis(dilation),
    }
    if transposed:
        window["output_padding"] = per_axis(output_padding)
    return tk.op("ConvTranspose" if transposed else "Conv", x, weight, bias, group=groups, **window)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    out: Sequence[Result],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: Expr,
) -> list[Tensor]:
    dtype, (batch, heads, queries, depth), keys = wide(q.dtype), q.shape, k.shape[2]
    keys = least(keys, queries) if is_causal else keys
    factor = convert(1 / te.sqrt(convert(depth, tk.float64)) if scale is None else scale, dtype)

    def head_of(x: Tensor, head: Expr) -> Expr:
        """Grouped heads are an index, not a copy."""
        return head if same(x.shape[1], heads) else head // most(heads // most(x.shape[1], 1), 1)

    def score(b: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        d = axis_over(depth)
        return _dot(q(b, h, i, d), at(k, [b, head_of(k, h), j, d]), d)

    def logit(*i: Expr) -> Expr:
        value = scores(*i) * factor
        if attn_mask is not None:
            value = value + at(attn_mask, i).astype(dtype)
        return select(i[3] <= i[2], value, -math.inf) if is_causal else value

    def mix(b: Expr, h: Expr, i: Expr, d: Expr) -> Expr:
        j = axis_over(keys)
        return _dot(weights(b, h, i, j), at(v, [b, head_of(v, h), j, d]), j)

    scores = compute([batch, heads, queries, keys], score)
    weights, log_totals = softmax_parts(compute(scores.shape, logit), 3)
    return [compute(out[0].shape, mix), log_totals]


# Normalisation


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the centred elements and the variance."""
    x, axes = widen(x), tuple(axes)
    mean = tk.mean(x, axes, keepdims=True)
    centred = each(te.subtract, x, mean)
    return mean, centred, tk.mean(each(lambda v: v * v, centred), axes, keepdims=True)


def _running_mean(mean: Tensor) -> Tensor:
    """PyTorch's is NaN after an infinity."""
    return each(lambda m: select(te.isinf(m), math.nan, m), mean)


def _inverse_root(variance: Tensor, eps: Expr) -> Tensor:
    return each(lambda v: 1 / te.sqrt(v + convert(eps, v.dtype)), variance)


def _affine(centred: Tensor, factor: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    def element(x: Expr, factor: Expr, weight: Expr, bias: Expr) -> Expr:
        x = x * factor if weight is None else x * factor * weight.astype(x.dtype)
        return x if bias is None else x + bias.astype(x.dtype)

    return each(element, centred, factor, weight, bias)


def _by_channel(
    x: Tensor, mean: Tensor, factor: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """The same as one scale and one shift, which is how PyTorch has it where a channel shares them."""
    scale = _affine(factor, 1, weight, None)
    return _affine(widen(x), scale, None, _affine(tk.negative(mean), scale, None, bias))


@lowers("native_layer_norm")
def _layer_norm(
    out: Sequence[Result], x: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: Expr
) -> list[Tensor]:
    mean, centred, variance = _moments(x, range(x.ndim - len(shape), x.ndim))
    factor = _inverse_root(variance, eps)
    if any(same(size, 0) for size in shape):
        mean = full(mean.shape, 0, mean.dtype)
    return [_affine(centred, factor, weight, bias), _running_mean(mean), factor]


@lowers("native_group_norm")
def _group_norm(
    out: Sequence[Result],
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    n: Size,
    c: Size,
    area: Size,
    groups: int,
    eps: Expr,
) -> list[Tensor]:
    channels = [groups, x.shape[1] // groups]
    grouped = reshape(x, [x.shape[0], *channels, *x.shape[2:]])
    mean, _, variance = _moments(grouped, range(2, x.ndim + 1))
    factor = _inverse_root(variance, eps)
    weight, bias = (p if p is None else reshape(p, channels + [1] * (x.ndim - 2)) for p in (weight, bias))
    return [_by_channel(grouped, mean, factor, weight, bias), _running_mean(mean), factor]


@lowers("_native_batch_norm_legit_functional native_batch_norm _native_batch_norm_legit")
def _batch_norm(
    out: Sequence[Result],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    old_mean: Tensor | None,
    old_variance: Tensor | None,
    training: bool,
    momentum: Expr,
    eps: Expr,
) -> list[Tensor]:
    dtype = wide(x.dtype)
    weight, bias, old_mean, old_variance = (
        p if p is None else reshape(cast(p, dtype), [x.shape[1]] + [1] * (x.ndim - 2))
        for p in (weight, bias, old_mean, old_variance)
    )
    if not training:
        factor = _inverse_root(old_variance, eps)
        return [_by_channel(x, old_mean, factor, weight, bias), old_mean, factor, old_mean, old_variance][
            : len(out)
        ]
    if len(out) == 3 and old_mean is not None:
        raise refuse("it writes to its statistics")
    mean, _, variance = _moments(x, [0, *range(2, x.ndim)])
    factor, count = _inverse_root(variance, eps), convert(math.prod(drop(x.shape, 1)), dtype)
    results = [_by_channel(x, mean, factor, weight, bias), mean, factor]
    if len(out) == 3:
        return results
    unbiased = each(lambda v: v * count / (count - 1), variance)
    pairs = (old_mean, mean), (old_variance, unbiased)
    return results + [each(lambda old, new: momentum * new + (1 - momentum) * old, *pair) for pair in pairs]


lowers("_native_batch_norm_legit_no_training")(
    lambda out, x, w, b, mean, variance, momentum, eps: _batch_norm(
        out, x, w, b, mean, variance, False, momentum, eps
    )
)
lowers("_native_batch_norm_legit.no_stats")(
    lambda out, x, w, b, training, momentum, eps: _batch_norm(
        out, x, w, b, None, None, training, momentum, eps
    )
)


@lowers("_batch_norm_with_update_functional")
def _batch_norm_with_update(
    out: Sequence[Result],
    x: Tensor,
    w: Tensor,
    b: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: Expr,
    eps: Expr,
) -> list[Tensor]:
    results = _batch_norm(out, x, w, b, mean, variance, True, momentum, eps)
    return insert(results, 3, full(out[3].shape, 0, out[3].dtype))


@lowers("nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    out: Sequence[Result], x: Tensor, target: Tensor, weights: Tensor | None, reduction: int, ignored: Size
) -> list[Tensor]:
    x, axis = widen(x), min(x.ndim - 1, 1)
    target = reshape(target, drop(x.shape, axis))

    def where_counted(term: Callable[..., Expr]) -> Tensor:
        return compute(target.shape, lambda *i: only_if(target(*i) != ignored, term(*i), 0))

    def weight(*i: Expr) -> Expr:
        return convert(1 if weights is None else weights(target(*i)), x.dtype)

    losses = where_counted(lambda *i: -x(*insert(i, axis, target(*i))) * weight(*i))
    total = tk.sum(where_counted(weight))
    if reduction == 0:
        return [losses, total if x.ndim == 1 else full((), 0, x.dtype)]
    return [tk.sum(losses) / total if reduction == 1 else tk.sum(losses), total]
