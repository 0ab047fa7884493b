"""Our own translations of the operators that the ONNX exporter gets right for only some values.

A check of the first call cannot find such a fault, since a later call may be the first with those values.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core, nn

aten = torch.ops.aten


def _like(value: float, tensor: Any) -> Any:
    return op.Constant(value=ir.tensor(value, dtype=tensor.dtype))


def _as_tensor(value: Any, other: Any) -> Any:
    if not isinstance(value, int | float):
        return value
    constant = _like(value, other)
    constant.dtype = other.dtype
    return constant


def _signs_differ(x: Any, y: Any) -> Any:
    return op.Less(op.Mul(op.Sign(x), op.Sign(y)), _like(0, y))


def _scalar(value: Any, dtype: int = -1, **options: Any) -> Any:
    """The exporter makes a float64 by way of float32. Each number in a formula comes here."""
    if isinstance(value, float) and dtype == ir.DataType.DOUBLE:
        return op.Constant(value=ir.tensor(value, dtype=ir.DataType.DOUBLE))
    return core.aten_scalar_tensor(value, dtype, **options)


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    """The exporter divides integers in float32."""
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    return op.Div(x, y) if rounding_mode and x.dtype.is_integer() else core.aten_div_mode(x, y, rounding_mode)


def _floor_divide(x: Any, y: Any) -> Any:
    """The exporter rounds the quotient first, and so has 1 // 0.1 as 10 instead of 9."""
    if x.dtype.is_integer():
        return core.aten_floor_divide(x, y)
    y = _as_tensor(y, x)
    rest = op.Mod(x, y, fmod=1)
    quotient = op.Sub(op.Round(op.Div(op.Sub(x, rest), y)), op.Cast(_signs_differ(rest, y), to=x.dtype))
    return op.Where(op.Equal(y, _like(0, x)), op.Div(x, y), quotient)


def _remainder(x: Any, y: Any) -> Any:
    """The exporter subtracts a rounded multiple of y, and so has 1e9 % 3 as 0."""
    x, y = _as_tensor(x, y), _as_tensor(y, x)
    if x.dtype.is_integer():
        return op.Mod(x, y)
    rest = op.Mod(x, y, fmod=1)
    return op.Where(_signs_differ(rest, y), op.Add(rest, y), rest)


def _atan2(y: Any, x: Any) -> Any:
    """The exporter has atan2(0, -1) as -pi, and NaN as 0."""

    def is_negative(value: Any) -> Any:  # -0.0 too.
        return op.Less(op.Add(value, op.Reciprocal(value)), _like(0, x))

    rise, run = op.Abs(y), op.Abs(x)
    angle = op.Atan(op.Where(op.Equal(rise, run), op.Sign(rise), op.Div(rise, run)))
    angle = op.Where(is_negative(x), op.Sub(_like(math.pi, x), angle), angle)
    return op.Where(is_negative(y), op.Neg(angle), angle)


def _log1p(x: Any) -> Any:
    """For small x, log(1 + x) = 2 atanh(x / (2 + x)), which does not round x away."""
    one, two = _like(1, x), _like(2, x)
    small = op.Mul(two, op.Atanh(op.Div(x, op.Add(two, x))))
    return op.Where(op.Less(op.Abs(x), _like(0.5, x)), small, op.Log(op.Add(one, x)))


def _expm1(x: Any) -> Any:
    return op.Mul(op.Tanh(op.Mul(x, _like(0.5, x))), op.Add(op.Exp(x), _like(1, x)))


def _sign(x: Any) -> Any:
    """PyTorch's sign of NaN is 0."""
    return (
        op.Where(op.IsNaN(x), _like(0, x), op.Sign(x)) if x.dtype.is_floating_point() else core.aten_sign(x)
    )


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """The exporter's Clip ignores a bound that is NaN, and with no bound makes an infinity finite."""
    return core.aten_clamp_tensor(x, min, max)


def _clamp_max(x: Any, max: Any) -> Any:
    return _clamp(x, None, max)


def _mean(translation: Callable[..., Any]) -> Callable[..., Any]:
    """The exporter's mean of no elements is 0."""

    def corrected(x: Any, *args: Any, **options: Any) -> Any:
        mean = translation(x, *args, **options)
        return op.Where(op.Equal(op.Size(x), 0), op.CastLike(math.nan, mean), mean)

    return corrected


def _logit(x: Any, eps: float | None = None) -> Any:
    """The exporter clamps NaN to 1 - eps."""
    return op.Where(op.IsNaN(x), x, core.aten_logit(x, eps))


def _log_sigmoid(x: Any) -> Any:
    return op.Neg(op.Softplus(op.Neg(x)))


def _log_add_exp(log_of_base: float) -> Callable[[Any, Any], Any]:
    """The exporter's powers overflow."""

    def translation(x: Any, y: Any) -> Any:
        scale = _like(log_of_base, x)
        gap = op.Where(op.Equal(x, y), _like(0, x), op.Abs(op.Sub(x, y)))  # Equal infinities have none.
        return op.Add(op.Max(x, y), op.Div(op.Softplus(op.Neg(op.Mul(gap, scale))), scale))

    return translation


def _is_infinite(negative: bool, positive: bool) -> Callable[[Any], Any]:
    """The exporter asks in float32, where a large float64 is infinite."""

    def translation(x: Any) -> Any:
        wide = x if x.dtype == ir.DataType.DOUBLE else op.Cast(x, to=ir.DataType.FLOAT)
        return op.IsInf(wide, detect_negative=negative, detect_positive=positive)

    return translation


def _zero_if_blind(result: Any, query: Any, mask: Any) -> Any:
    """A query whose every key is masked, as with padding on the left, gives zeros in PyTorch.

    The exporter gives it NaN, which the next layer spreads to every token, or the mean of the values.
    """
    if mask is None:
        return result
    hidden = op.Not(mask) if mask.dtype == ir.DataType.BOOL else op.Equal(mask, _like(-math.inf, mask))
    blind = op.Cast(op.ReduceMin(op.Cast(hidden, to=ir.DataType.UINT8), [-1]), to=ir.DataType.BOOL)
    return op.Where(blind, _like(0, query), result)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **options: Any) -> Any:
    result = nn.aten_scaled_dot_product_attention(query, key, value, attn_mask, *args, **options)
    return _zero_if_blind(result, query, attn_mask)


def _flash_attention(query: Any, key: Any, value: Any, *args: Any, **options: Any) -> Any:
    result, sums = nn.aten__scaled_dot_product_flash_attention_for_cpu(query, key, value, *args, **options)
    return _zero_if_blind(result, query, options.get("attn_mask")), sums


def _angle(z: Any) -> Any:
    """The exporter uses its own atan2, and takes no other translation for a complex operand."""
    return torch.atan2(z.imag, z.real) if z.is_complex() else NotImplemented


def _scatter_mean(x: Any, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True) -> Any:
    """The exporter takes the last of the values."""
    if reduce != "mean":
        return NotImplemented
    total = x.scatter_reduce(dim, index, src, "sum", include_self=include_self)
    count = torch.ones_like(x).scatter_reduce(
        dim, index, torch.ones_like(src), "sum", include_self=include_self
    )
    return total / count if x.is_floating_point() else total // count


# The exporter's first underflows, its second overflows, and its third misses -0.0.
REFUSED = {aten.logcumsumexp.default, aten.special_erfcx.default, aten.signbit.default}

# Into other operators of PyTorch's. NotImplemented leaves a call as it is.
REWRITES = {aten.angle.default: _angle, aten.scatter_reduce.two: _scatter_mean}

TRANSLATIONS = {
    aten.scalar_tensor.default: _scalar,
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
    aten.floor_divide.default: _floor_divide,
    aten.remainder.Tensor: _remainder,
    aten.remainder.Scalar: _remainder,
    aten.remainder.Scalar_Tensor: _remainder,
    aten.atan2.default: _atan2,
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.special_expm1.default: _expm1,
    aten.sign.default: _sign,
    aten.clamp.default: _clamp,
    aten.clamp_min.default: _clamp,
    aten.clamp_min.Tensor: _clamp,
    aten.clamp_max.default: _clamp_max,
    aten.clamp_max.Tensor: _clamp_max,
    aten.mean.default: _mean(core.aten_mean),
    aten.mean.dim: _mean(core.aten_mean_dim),
    aten.logit.default: _logit,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.logaddexp.default: _log_add_exp(1),
    aten.logaddexp2.default: _log_add_exp(math.log(2)),
    aten.isinf.default: _is_infinite(negative=True, positive=True),
    aten.isneginf.default: _is_infinite(negative=True, positive=False),
    aten.isposinf.default: _is_infinite(negative=False, positive=True),
    aten.scaled_dot_product_attention.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _flash_attention,
}
