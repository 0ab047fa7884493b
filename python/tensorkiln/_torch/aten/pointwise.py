"""Functions of each element."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    TORCH_DTYPES,
    Expr,
    Result,
    Tensor,
    at,
    cast,
    compute,
    convert,
    each,
    expand,
    is_complex,
    is_float,
    is_integral,
    iterate,
    make_complex,
    maximum,
    minimum,
    promoted,
    provided,
    same,
    select,
    wide,
)
from tensorkiln._torch.aten.table import lowers, refuse


def _operand(x: Tensor | Expr, indices: Sequence[Expr], dtype: tk.DType, rounds: bool = False) -> Expr:
    """In the type that an operator on `dtype` computes in. A scalar is cast to `dtype` only if `rounds`."""
    if x is None or isinstance(x, str):
        return x
    is_scalar = not isinstance(x, te.Tensor) or x.ndim == 0
    return convert(at(x, indices), wide(dtype) if is_scalar and not rounds else dtype).astype(wide(dtype))


def pointwise(
    names: str, formula: Callable[..., Expr], *, takes_complex: bool = False, rounded: int = 1
) -> None:
    """The formula gets its positional arguments in the type that PyTorch computes the result in.

    The first `rounded` of them are cast to the result's dtype first, even if they are scalars.
    """

    @lowers(names, parameters_of=formula)
    def lower(out: Result, *operands: Tensor | Expr, **options: Any) -> Tensor:
        if is_complex(out.dtype) and not takes_complex:
            raise refuse("complex numbers are not supported")
        return compute(
            out.shape,
            lambda *i: formula(
                *(_operand(x, i, out.dtype, k < rounded) for k, x in enumerate(operands)), **options
            ),
        )


def _by_array_function(names: str, function: Callable[..., Tensor], arity: int = 1) -> None:
    def lower(out: Result, *operands: Tensor | Expr) -> Tensor:
        return function(*(compute(out.shape, lambda *i, x=x: _operand(x, i, out.dtype)) for x in operands))

    lowers(names, parameters_of=(lambda x: x) if arity == 1 else (lambda x, y: x))(lower)


def _both(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


def _scaled(x: Expr, factor: Expr) -> Expr:
    return x if same(factor, 1) else x * convert(factor, x.dtype)


# Arithmetic

pointwise(_both("add"), lambda a, b, *, alpha: a + _scaled(b, alpha), takes_complex=True, rounded=2)
pointwise(_both("sub"), lambda a, b, *, alpha: a - _scaled(b, alpha), takes_complex=True, rounded=2)
pointwise(_both("rsub"), lambda a, b, *, alpha: b - _scaled(a, alpha), takes_complex=True, rounded=2)
pointwise(_both("mul"), lambda a, b: a * b, takes_complex=True)
pointwise(_both("div") + " true_divide.Tensor", lambda a, b: a / b, takes_complex=True)
pointwise("neg _neg_view", lambda x: -x, takes_complex=True)
pointwise("reciprocal", lambda x: 1 / x, takes_complex=True)
pointwise("_conj conj_physical _conj_physical", lambda x: x.conj(), takes_complex=True)
pointwise("addcmul", lambda x, a, b, *, value: x + _scaled(a, value) * b, takes_complex=True, rounded=3)
pointwise("addcdiv", lambda x, a, b, *, value: x + _scaled(a, value) / b, takes_complex=True, rounded=3)
pointwise("maximum", lambda a, b: maximum(a, b))
pointwise("minimum", lambda a, b: minimum(a, b))
pointwise("fmax", lambda a, b: select(a != a, b, select(b != b, a, maximum(a, b))))
pointwise("fmin", lambda a, b: select(a != a, b, select(b != b, a, minimum(a, b))))
pointwise("clamp_min clamp_min.Tensor", lambda x, low: maximum(x, low))
pointwise("clamp_max clamp_max.Tensor", lambda x, high: minimum(x, high))
pointwise("sign", lambda x: (x > 0).astype("int32") - (x < 0).astype("int32"))
pointwise("frac", lambda x: x - te.trunc(x))
pointwise("heaviside", lambda x, at_zero: select(x == 0, at_zero, (x > 0).astype(x.dtype)))
pointwise(
    "lerp.Scalar lerp.Tensor", lambda a, b, w: select(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))
)
pointwise("ldexp.Tensor", lambda x, n: x * te.power(2.0, n))


def _clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


pointwise("clamp clamp.Tensor hardtanh", _clamp)


def _round(x: Expr, *, decimals: int) -> Expr:
    scale = 10.0 ** abs(decimals)
    return te.round(x * scale) / scale if decimals >= 0 else te.round(x / scale) * scale


pointwise("round.decimals", _round)


@lowers("nan_to_num")
def _nan_to_num(out: Result, x: Tensor, nan: Expr, posinf: Expr, neginf: Expr) -> Tensor:
    if is_integral(x.dtype):
        return x
    if is_complex(x.dtype):
        raise refuse("complex numbers are not supported")
    zero, high, low = (
        convert(default if given is None else given, x.dtype)
        for given, default in [(nan, 0), (posinf, te.max_value(x.dtype)), (neginf, te.min_value(x.dtype))]
    )
    return each(lambda v: select(v != v, zero, select(te.isinf(v), select(v > 0, high, low), v)), x)


def _division(names: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    lowers(names)(lambda out, a, b: _divide(out, a, b, function))


def _divide(out: Result, a: Tensor, b: Tensor, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    def divisor(*i: Expr) -> Expr:
        value = convert(at(b, i), out.dtype)
        if not is_integral(out.dtype) or (isinstance(b, int) and b != 0):
            return value
        return provided(value != 0, value, "a divisor, which must not be 0")

    return function(compute(out.shape, lambda *i: convert(at(a, i), out.dtype)), compute(out.shape, divisor))


def _quotient(out: Result, a: Tensor, b: Tensor, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A scalar divisor is not rounded to a half type, where a remainder's is."""
    if isinstance(b, te.Tensor) and b.ndim:
        return _divide(out, a, b, function)
    dividend = compute(out.shape, lambda *i: convert(at(a, i), out.dtype))
    return _divide(Result(out.shape, wide(out.dtype)), dividend, b, function)


lowers("floor_divide floor_divide.Scalar")(lambda out, a, b: _quotient(out, a, b, tk.floor_divide))
_division(_both("remainder") + " remainder.Scalar_Tensor", tk.remainder)
_division(_both("fmod"), lambda a, b: each(te.truncmod, a, b))


@lowers("div.Tensor_mode div.Scalar_mode")
def _div(out: Result, a: Tensor, b: Tensor, *, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return compute(out.shape, lambda *i: _operand(a, i, out.dtype, True) / _operand(b, i, out.dtype))
    return _quotient(
        out, a, b, tk.floor_divide if rounding_mode == "floor" else lambda a, b: each(te.truncdiv, a, b)
    )


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _pow(out: Result, base: Tensor | Expr, exponent: Tensor | Expr) -> Tensor:
    x = compute(out.shape, lambda *i: _operand(base, i, out.dtype, True))
    if isinstance(exponent, int | float) and is_float(out.dtype) and abs(exponent) == 0.5:
        # PyTorch takes the root, which for -inf is not the power.
        return tk.sqrt(x) if exponent > 0 else tk.rsqrt(x)
    if isinstance(exponent, int | float):
        is_narrow = wide(out.dtype) != out.dtype
        return tk.pow(x, float(tk.tensor(exponent, out.dtype)) if is_narrow else exponent)
    return tk.pow(x, compute(out.shape, lambda *i: _operand(exponent, i, out.dtype, True)))


# Bits and logic

for _name, _operator in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    pointwise(f"{_both(f'bitwise_{_name}')} bitwise_{_name}.Scalar_Tensor logical_{_name}", _operator)
pointwise("bitwise_not logical_not", lambda x: ~x)


def _shift(x: Expr, by: Expr, is_left: bool) -> Expr:
    """A count that is negative or too large shifts every bit out."""
    bits = TORCH_DTYPES[x.dtype].itemsize * 8
    gone = 0 if is_left else (x >> (bits - 1)) >> 1
    return select((by >= 0) & (by < bits), x << by if is_left else x >> by, gone)


for _name, _short in ("left", "__lshift__"), ("right", "__rshift__"):
    pointwise(
        " ".join(f"bitwise_{_name}_shift.{kind}" for kind in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"))
        + f" {_both(_short)}",
        (lambda x, by: _shift(x, by, True)) if _name == "left" else (lambda x, by: _shift(x, by, False)),
    )


def _comparison(name: str) -> None:
    @lowers(_both(name))
    def lower(out: Result, a: Tensor, b: Tensor | Expr) -> Tensor:
        dtype, compare = promoted(a, b), getattr(operator, name)
        return compute(out.shape, lambda *i: compare(convert(at(a, i), dtype), convert(at(b, i), dtype)))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name)


@lowers("where.self")
def _where(out: Result, condition: Tensor, a: Tensor | Expr, b: Tensor | Expr) -> Tensor:
    return compute(
        out.shape,
        lambda *i: select(at(condition, i), convert(at(a, i), out.dtype), convert(at(b, i), out.dtype)),
    )


lowers(_both("masked_fill"))(lambda out, x, mask, value: _where(out, mask, value, x))
lowers("isnan")(lambda out, x: tk.isnan(x))
lowers("isinf")(lambda out, x: tk.isinf(x))
lowers("signbit")(lambda out, x: tk.signbit(x))
lowers("abs")(lambda out, x: tk.abs(x))


@lowers("_to_copy")
def _to_copy(out: Result, x: Tensor) -> Tensor:
    # PyTorch reaches the narrow floats by way of float32.
    return cast(cast(x, wide(out.dtype)), out.dtype)


lowers("prims::convert_element_type")(lambda out, x, dtype: _to_copy(out, x))
lowers("copy")(lambda out, old, x: expand(_to_copy(out, x), out.shape))


# Math

for (
    _name
) in """acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 relu round
        rsqrt sigmoid silu sin sinh sqrt tan tanh trunc""".split():  # noqa: SIM905
    _by_array_function(_name, getattr(tk, _name))
for _name in ("atan2", "hypot", "logaddexp"):
    _by_array_function(_name, getattr(tk, _name), 2)
_by_array_function(_both("copysign"), tk.copysign, 2)
pointwise("exp2", lambda x: te.exp2(x))
pointwise("sinc", lambda x: select(x == 0, 1, te.sin(x * math.pi) / (x * math.pi)))


def _logaddexp2(a: Expr, b: Expr) -> Expr:
    return select(te.isinf(a) & (a == b), a, maximum(a, b) + te.log1p(te.exp2(-abs(a - b))) / math.log(2))


def _logit(x: Expr, *, eps: float | None) -> Expr:
    x = x if eps is None or eps < 0 else select(x < eps, eps, select(x > 1 - eps, 1 - eps, x))
    return te.log(x / (1 - x))


def _times(x: Expr, y: Expr, logarithm: Expr) -> Expr:
    return select(y != y, y, select(x == 0, 0, x * logarithm))


pointwise("logaddexp2", _logaddexp2)
pointwise("logit", _logit)
pointwise("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", lambda x, y: _times(x, y, te.log(y)))
pointwise("special_xlog1py", lambda x, y: _times(x, y, te.log1p(y)))


@lowers("angle")
def _angle(out: Result, x: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return tk.angle(x)
    return each(
        lambda v: select(v != v, v, (te.copysign(1, v) < 0).astype(v.dtype) * math.pi),
        cast(x, wide(out.dtype)),
    )


lowers("complex")(lambda out, real, imag: each(make_complex, real, imag))
lowers("polar")(lambda out, r, angle: each(lambda r, a: make_complex(r * te.cos(a), r * te.sin(a)), r, angle))


def _bits_of(x: Tensor) -> Tensor:
    return tk.op("BitCast", x, to=f"int{TORCH_DTYPES[x.dtype].itemsize * 8}")


@lowers("nextafter")
def _nextafter(out: Result, x: Tensor, goal: Tensor) -> Tensor:
    x, goal = cast(x, out.dtype), cast(goal, out.dtype)
    # From zero, the step is away from the zero that has the goal's sign.
    start = each(lambda x, goal: select(x == 0, te.copysign(x, goal), x), x, goal)
    bits = each(
        lambda b, x, goal: select((x == 0) | ((x < goal) == (x > 0)), b + 1, b - 1), _bits_of(start), x, goal
    )
    moved = tk.op("BitCast", bits, to=out.dtype)
    return each(
        lambda m, x, goal: select((x != x) | (goal != goal), x + goal, select(x == goal, goal, m)),
        moved,
        x,
        goal,
    )


@lowers("frexp.Tensor")
def _frexp(out: Sequence[Result], x: Tensor) -> list[Tensor]:
    # Scaled, so that a subnormal has an exponent field too.
    x = cast(x, tk.float64)
    lifted = each(lambda v: select(abs(v) < 1, v * 2.0**64, v), x)
    bits, is_plain = _bits_of(lifted), each(lambda v: te.isfinite(v) & (v != 0), x)
    fraction = tk.op("BitCast", each(lambda b: b & ~(0x7FF << 52) | (1022 << 52), bits), to=tk.float64)
    exponent = each(lambda b, v: ((b >> 52) & 0x7FF) - select(abs(v) < 1, 1086, 1022), bits, x)
    return [each(select, is_plain, fraction, x), each(lambda p, e: select(p, e, 0), is_plain, exponent)]


def _gcd(out: Result, a: Tensor, b: Tensor) -> Tensor:
    def step(_: Expr, a: Tensor, b: Tensor) -> list[Tensor]:
        return [
            each(lambda a, b: select(b == 0, a, b), a, b),
            each(lambda a, b: select(b == 0, b, te.truncmod(a, b)), a, b),
        ]

    # Euclid's algorithm gains at least a factor of the golden ratio in each step.
    steps = TORCH_DTYPES[out.dtype].itemsize * 12
    return tk.abs(iterate(steps, step, *(expand(cast(x, out.dtype), out.shape) for x in (a, b)))[0])


lowers("gcd")(_gcd)
lowers("lcm")(
    lambda out, a, b: each(
        lambda a, b, g: abs((te.truncdiv(a, g) * b).astype(out.dtype)), a, b, _gcd(out, a, b)
    )
)


# Activations


def _softplus(x: Expr) -> Expr:
    return te.log1p(te.exp(x))


lowers("gelu")(lambda out, x, *, approximate: tk.gelu(x, approximate=approximate))
pointwise("leaky_relu _prelu_kernel", lambda x, slope: select(x > 0, x, x * slope))
pointwise(
    "elu", lambda x, alpha, scale, inner: select(x > 0, x * scale, te.expm1(x * inner) * (alpha * scale))
)
pointwise("hardsigmoid", lambda x: _clamp(x + 3, 0, 6) / 6)
pointwise("hardswish", lambda x: x * _clamp(x + 3, 0, 6) / 6)
pointwise("softplus", lambda x, beta, limit: select(x * beta > limit, x, _softplus(x * beta) / beta))
pointwise("mish", lambda x: x * te.tanh(_softplus(x)))
