"""Functions of each element. `tensorkiln` exports every public name here."""

from collections.abc import Callable as _Callable

from tensorkiln._array._naming import named as _named
from tensorkiln._array._sorting import nonzero as _nonzero
from tensorkiln._array._types import Operand as _Operand
from tensorkiln._array._types import Result as _Result
from tensorkiln._core import _call
from tensorkiln._te_math import _descriptions


def _unary(name: str, doc: str = "") -> _Callable[[_Operand], _Result]:
    def function(x: _Operand, /) -> _Result:
        return _call(name, x)

    return _named(function, name, doc or _descriptions[name])


def _binary(name: str, doc: str = "") -> _Callable[[_Operand, _Operand], _Result]:
    def function(x1: _Operand, x2: _Operand, /) -> _Result:
        return _call(name, x1, x2)

    return _named(function, name, doc or _descriptions[name])


abs = _unary("abs", "The magnitude, which is real for a complex `x`.")
acos = _unary("acos")
acosh = _unary("acosh")
angle = _unary("angle", "The argument of a complex number, from -pi to pi.")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_invert = _unary("bitwise_invert", "`~x`.")
ceil = _unary("ceil", "Rounds up.")
conj = _unary("conj", "The complex conjugate.")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
exp = _unary("exp")
expm1 = _unary("expm1")
floor = _unary("floor", "Rounds down.")
imag = _unary("imag", "The imaginary part, as a view.")
isfinite = _unary("isfinite", "Whether it is neither infinite nor NaN.")
isinf = _unary("isinf", "Whether it is infinite.")
isnan = _unary("isnan", "Whether it is NaN.")
log = _unary("log")
log1p = _unary("log1p")
log2 = _unary("log2")
log10 = _unary("log10")
logical_not = _unary("logical_not", "Whether it is zero.")
negative = _unary("negative", "`-x`.")
positive = _unary("positive", "`+x`: a copy.")
real = _unary("real", "The real part, as a view.")
reciprocal = _unary("reciprocal", "`1 / x`.")
relu = _unary("relu", "`maximum(x, 0)`.")
round = _unary("round", "Rounds to the nearest integer, and halves to the even one.")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign", "-1, 0, 1 or NaN; `x / abs(x)` for a complex `x`.")
signbit = _unary("signbit", "Whether the sign bit is set, as it is for -0.0.")
silu = _unary("silu", "`x * sigmoid(x)`.")
sin = _unary("sin")
sinh = _unary("sinh")
softplus = _unary("softplus", "`log(1 + exp(x))`, without overflow.")
sqrt = _unary("sqrt")
square = _unary("square", "`x * x`.")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc", "Rounds toward zero.")

add = _binary("add", "`x1 + x2`.")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and", "`x1 & x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`.")
bitwise_or = _binary("bitwise_or", "`x1 | x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`.")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`.")
copysign = _binary("copysign")
divide = _binary("divide", "`x1 / x2`. Integers give float64.")
equal = _binary("equal", "`x1 == x2`.")
floor_divide = _binary("floor_divide", "`x1 // x2`. An integer divided by 0 gives 0.")
greater = _binary("greater", "`x1 > x2`.")
greater_equal = _binary("greater_equal", "`x1 >= x2`.")
hypot = _binary("hypot")
less = _binary("less", "`x1 < x2`.")
less_equal = _binary("less_equal", "`x1 <= x2`.")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and", "Whether neither is zero.")
logical_or = _binary("logical_or", "Whether either is not zero.")
logical_xor = _binary("logical_xor", "Whether just one is zero.")
maximum = _binary("maximum", "The greater, or NaN if either is.")
minimum = _binary("minimum", "The lesser, or NaN if either is.")
multiply = _binary("multiply", "`x1 * x2`.")
nextafter = _binary("nextafter", "The float next to `x1`, in the direction of `x2`.")
not_equal = _binary("not_equal", "`x1 != x2`.")
pow = _binary("pow", "`x1 ** x2`.")
remainder = _binary("remainder", "`x1 % x2`, which has the sign of `x2`.")
subtract = _binary("subtract", "`x1 - x2`.")


def clip(x: _Operand, /, min: _Operand = None, max: _Operand = None) -> _Result:
    """`x`, raised to `min` and then lowered to `max`. Either may be None."""
    return _call("clip", x, min, max)


def gelu(x: _Operand, /, approximate: str = "none") -> _Result:
    """`x` times the normal distribution's share below `x`. `approximate` is "none" or "tanh"."""
    return _call("gelu", x, approximate=approximate)


def where(condition: _Operand, x1: _Operand = None, x2: _Operand = None, /) -> _Result:
    """`x1` where the condition is not zero, and elsewhere `x2`. With neither it is `nonzero`, as in NumPy."""
    if x1 is None and x2 is None:
        return _nonzero(condition)
    return _call("where", condition, x1, x2)
