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
    y, zero = _like(y, x) if isinstance(y, int | float) else y, _like(0, x)
    rest = op.Mod(x, y, fmod=1)
    borrows = op.Less(op.Mul(op.Sign(rest), op.Sign(y)), zero)
    quotient = op.Sub(op.Round(op.Div(op.Sub(x, rest), y)), op.Cast(borrows, to=x.dtype))
    return op.Where(op.Equal(y, zero), op.Div(x, y), quotient)


def _log1p(x: Any) -> Any:
    """For small x, log(1 + x) = 2 atanh(x / (2 + x)), which does not round x away."""
    one, two = _like(1, x), _like(2, x)
    small = op.Mul(two, op.Atanh(op.Div(x, op.Add(two, x))))
    return op.Where(op.Less(op.Abs(x), _like(0.5, x)), small, op.Log(op.Add(one, x)))


def _expm1(x: Any) -> Any:
    return op.Mul(op.Tanh(op.Mul(x, _like(0.5, x))), op.Add(op.Exp(x), _like(1, x)))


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


# The exporter's first underflows, its second overflows, and its third misses -0.0.
REFUSED = {aten.logcumsumexp.default, aten.special_erfcx.default, aten.signbit.default}

TRANSLATIONS = {
    aten.scalar_tensor.default: _scalar,
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
    aten.floor_divide.default: _floor_divide,
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.special_expm1.default: _expm1,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.logaddexp.default: _log_add_exp(1),
    aten.logaddexp2.default: _log_add_exp(math.log(2)),
    aten.isinf.default: _is_infinite(negative=True, positive=True),
    aten.isneginf.default: _is_infinite(negative=True, positive=False),
    aten.isposinf.default: _is_infinite(negative=False, positive=True),
    aten.scaled_dot_product_attention.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _flash_attention,
}
