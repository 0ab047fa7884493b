"""Special functions, in float64, from series and recurrences that need no fitted tables."""

import functools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    Expr,
    Result,
    Tensor,
    at,
    axis_over,
    cast,
    compute,
    convert,
    each,
    full,
    iterate,
    maximum,
    minimum,
    select,
    wide,
)
from tensorkiln._torch.aten.table import lowers

_EULER = 0.5772156649015329
_ROOT_PI = math.sqrt(math.pi)


def _special(names: str, formula: Callable[[Expr], Expr]) -> None:
    lowers(names)(lambda out, x: each(lambda v: formula(convert(v, out.dtype).astype("float64")), x))


def _polynomial(x: Expr, coefficients: Iterable[float | Fraction]) -> Expr:
    """From the constant term up."""
    return functools.reduce(lambda total, c: total * x + c, reversed([*map(float, coefficients)]))


def _choose(*cases: tuple[Expr, Expr], otherwise: Expr) -> Expr:
    return functools.reduce(lambda rest, case: select(case[0], case[1], rest), reversed(cases), otherwise)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return (
        Fraction(1)
        if n == 0
        else -sum(math.comb(n + 1, k) * _bernoulli(k) for k in range(n)) / Fraction(n + 1)
    )


# The error function's relatives


def _scaled_tail(x: Expr) -> Expr:
    """exp(x²) erfc(x), for an x that is not negative. From 2 up, by Laplace's continued fraction."""
    square = x * x
    fraction = square + 50.5
    for k in range(25, 0, -1):
        fraction = square + (2 * k - 1.5) - k * (k - 0.5) / fraction
    far = select(x > 1e8, 1 / x, x / fraction) / _ROOT_PI
    return select(x < 2, te.exp(square) * (1 - te.erf(x)), far)


def _erfc(x: Expr) -> Expr:
    return select(x < 2, 1 - te.erf(x), te.exp(-x * x) * _scaled_tail(x))


def _erfcx(x: Expr) -> Expr:
    return select(x < 0, 2 * te.exp(x * x) - _scaled_tail(abs(x)), _scaled_tail(abs(x)))


def _inverse_erfc(tail: Expr, middle: Expr) -> Expr:
    """The x from 0 up whose erfc is `tail`. `middle` is 1 - tail, given apart since either may be tiny."""
    # Newton's method, on log(erfc) in the tail, where that is nearly a parabola.
    logarithm = te.log(tail)
    x = select(
        middle < 0.5,
        middle * (_ROOT_PI / 2),
        te.sqrt(-logarithm - 0.5 * te.log(1 - math.pi * logarithm) * 0.85),
    )
    for _ in range(4):
        scaled = _scaled_tail(x)
        error = select(
            middle < 0.5, (middle - te.erf(x)) * te.exp(x * x), (te.log(scaled) - x * x - logarithm) * scaled
        )
        x = x + error * (_ROOT_PI / 2)
    return _choose((tail == 0, math.inf), (tail > 0, x), otherwise=math.nan)


_special("erfc", _erfc)
_special("special_erfcx", _erfcx)
_special("erfinv", lambda y: te.copysign(_inverse_erfc(1 - abs(y), abs(y)), y))
_special(
    "special_ndtri",
    lambda p: te.copysign(_inverse_erfc(2 * minimum(p, 1 - p), abs(2 * p - 1)), p - 0.5) * math.sqrt(2),
)


# The gamma function's relatives. A recurrence takes the argument up by this much, where the expansions hold.

_SHIFT = 10


def _lgamma(given: Expr) -> Expr:
    x = select(given < 0, 1 - given, given)
    z = select(x < _SHIFT, x + _SHIFT, x)
    series = _polynomial(1 / (z * z), (_bernoulli(2 * k) / (2 * k * (2 * k - 1)) for k in range(1, 9))) / z
    rising = select(x < _SHIFT, math.prod(x + k for k in range(_SHIFT)), 1)
    value = (z - 0.5) * (te.log(z) - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series - te.log(rising)
    reflected = te.log(math.pi / abs(te.sin(math.pi * (given - te.round(given))))) - value
    return _choose(
        (te.isinf(given), math.inf), (given < 0, reflected), ((x == 1) | (x == 2), 0), otherwise=value
    )


def _digamma(given: Expr) -> Expr:
    x = select(given < 0, 1 - given, given)
    z = x + _SHIFT
    series = _polynomial(1 / (z * z), [0, *(_bernoulli(2 * k) / (2 * k) for k in range(1, 9))])
    value = te.log(z) - 0.5 / z - series - sum(1 / (x + k) for k in range(_SHIFT))
    reflected = select(
        given == te.round(given), math.nan, value - math.pi / te.tan(math.pi * (given - te.round(given)))
    )
    return _choose((given == 0, -1 / given), (given < 0, reflected), otherwise=value)


def _zeta(s: Expr, q: Expr) -> Expr:
    """Hurwitz's, by the formula of Euler and Maclaurin."""
    is_pole, is_complex = (q <= 0) & (q == te.floor(q)), (q <= 0) & (s != te.floor(s))
    count = select((q < 0) & ~is_pole & ~is_complex, te.ceil(-q), 0).astype("int64") + _SHIFT
    k = te.reduce_axis((0, count))
    z = q + count.astype("float64")
    term = te.power(z, -s)
    first_terms = te.sum(te.power(q + k.astype("float64"), -s), k)
    total = first_terms + term * (z / (s - 1) + 0.5)
    for j in range(1, 11):
        term = term * (s / z if j == 1 else (s + (2 * j - 3)) * (s + (2 * j - 2)) / (z * z))
        total = total + term * float(_bernoulli(2 * j) / math.factorial(2 * j))
    return _choose(
        (s == 1, math.inf),
        (s < 1, math.nan),
        (is_pole, math.inf),
        (is_complex, math.nan),
        ((s == math.inf) & (q <= 1), first_terms),
        otherwise=total,
    )


def _trigamma(given: Expr, dtype: tk.DType) -> Expr:
    x = select(given < 0.5, 1 - given, given)
    z = x + _SHIFT
    series = _polynomial(1 / (z * z), (_bernoulli(2 * k) for k in range(9))) + 0.5 / z
    value = series / z + sum(1 / ((x + k) * (x + k)) for k in range(_SHIFT))
    # Near a pole, the result depends on the precision of the angle.
    angle = (given.astype(dtype) * math.pi).astype("float64")
    return select(given < 0.5, (math.pi / te.sin(angle)) ** 2 - value, value)


@lowers("polygamma")
def _polygamma(out: Result, n: int, x: Tensor) -> Tensor:
    def higher(v: Expr) -> Expr:
        return (-1) ** (n + 1) * math.gamma(n + 1) * _zeta(convert(n + 1, tk.float64), v)

    return each({0: _digamma, 1: lambda v: _trigamma(v, wide(out.dtype))}.get(n, higher), cast(x, tk.float64))


_special("lgamma", _lgamma)
_special("digamma", _digamma)
lowers("special_zeta special_zeta.self_scalar special_zeta.other_scalar")(
    lambda out, s, q: each(lambda s, q: _zeta(convert(s, tk.float64), convert(q, tk.float64)), s, q)
)


# Bessel functions of the orders 0 and 1: a power series near 0, and Hankel's expansion far from it.


def _power_series(x: Expr, order: int, sign: int, weight: Callable[[int], float] = lambda k: 1) -> Expr:
    terms = (weight(k) / (math.factorial(k) * math.factorial(k + order)) for k in range(36))
    return _polynomial(sign * x * x / 4, terms) * (x / 2 if order else 1)


def _hankel(order: int, count: int = 24) -> list[float]:
    return [
        math.prod((4 * order**2 - (2 * j - 1) ** 2) / (8 * j) for j in range(1, k + 1)) for k in range(count)
    ]


def _logarithmic_series(x: Expr, order: int, sign: int) -> Expr:
    """What the series of the second kind have in common."""

    def harmonic(k: int) -> float:
        return sum(1 / j for j in range(1, k + 1))

    rest = _power_series(x, order, sign, lambda k: (harmonic(k) + harmonic(k + order)) / 2)
    return (te.log(x / 2) + _EULER) * _power_series(x, order, sign) - rest


def _scaled_i(given: Expr, order: int) -> Expr:
    x = abs(given)
    far = _polynomial(-1 / x, _hankel(order)) / te.sqrt(2 * math.pi * x)
    value = select(x < 18, _power_series(x, order, 1) * te.exp(-x), far)
    return te.copysign(value, given) if order else value


def _scaled_k(x: Expr, order: int) -> Expr:
    series = _logarithmic_series(x, order, 1)
    # The trapezoid rule converges geometrically on the integral of exp(-x (cosh t - 1)) cosh(order t).
    k, step = axis_over(32), 0.3 / te.sqrt(x)
    t = step * k.astype("float64")
    integral = step * (te.sum(te.exp(-2 * x * te.sinh(t / 2) ** 2) * te.cosh(order * t), k) - 0.5)
    near = (1 / x + series if order else -series) * te.exp(x)
    return _choose((x == 0, math.inf), (x < 2, near), (x == math.inf, 0), otherwise=integral)


def _oscillating(given: Expr, order: int, is_second: bool) -> Expr:
    x, terms = given if is_second else abs(given), _hankel(order)
    p, q = _polynomial(-1 / (x * x), terms[::2]), _polynomial(-1 / (x * x), terms[1::2]) / x
    phase = x - (2 * order + 1 + 2 * is_second) * math.pi / 4
    far = te.sqrt(2 / (math.pi * x)) * (p * te.cos(phase) - q * te.sin(phase))
    if is_second:
        near = (_logarithmic_series(x, order, -1) - (1 / x if order else 0)) * (2 / math.pi)
        return _choose((x == 0, -math.inf), (x < 13, near), otherwise=far)
    value = select(x < 13, _power_series(x, order, -1), far)
    return select(given < 0, -value, value) if order else value


def _define_bessel(order: int) -> None:
    plain = "i0" if order == 0 else "special_i1"
    _special(f"{plain} special_modified_bessel_i{order}", lambda x: _scaled_i(x, order) * te.exp(abs(x)))
    _special(f"special_i{order}e", lambda x: _scaled_i(x, order))
    _special(f"special_modified_bessel_k{order}", lambda x: _scaled_k(x, order) * te.exp(-x))
    _special(f"special_scaled_modified_bessel_k{order}", lambda x: _scaled_k(x, order))
    _special(f"special_bessel_j{order}", lambda x: _oscillating(x, order, False))
    _special(f"special_bessel_y{order}", lambda x: _oscillating(x, order, True))


_define_bessel(0)
_define_bessel(1)
_special(
    "special_spherical_bessel_j0", lambda x: _choose((te.isinf(x), 0), (x == 0, 1), otherwise=te.sin(x) / x)
)


# Orthogonal polynomials


def _orthogonal(
    name: str,
    first: Callable[[Expr], Expr],
    following: Callable[[Expr, Expr, Expr, Expr], Expr],
    is_shifted: bool = False,
) -> None:
    """`following(x, k, p, q)` is the one of degree k + 1, if `p` and `q` have the degrees k - 1 and k."""

    @lowers(f"special_{name} special_{name}.x_scalar special_{name}.n_scalar")
    def lower(out: Result, given: Tensor | Expr, degree: Tensor | Expr) -> Tensor:
        x = compute(
            out.shape, lambda *i: convert(at(given, i), out.dtype) * (1 + is_shifted) - int(is_shifted)
        )
        n = compute(out.shape, lambda *i: convert(convert(at(degree, i), out.dtype), tk.int64))

        def step(k: Expr, p: Tensor, q: Tensor) -> list[Tensor]:
            def advanced(x: Expr, n: Expr, p: Expr, q: Expr) -> Expr:
                return select(k + 1 < n, following(x, (k + 1).astype(x.dtype), p, q), q)

            return [each(lambda q: q, q), each(advanced, x, n, p, q)]

        value = iterate(maximum(tk.max(n)(), 1) - 1, step, full(out.shape, 1, out.dtype), each(first, x))[1]
        return each(lambda n, v: select(n > 0, v, (n == 0).astype(v.dtype)), n, value)


for _kind, _first in {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}.items():
    for _prefix in ("", "shifted_"):
        _orthogonal(
            f"{_prefix}chebyshev_polynomial_{_kind}", _first, lambda x, k, p, q: 2 * x * q - p, bool(_prefix)
        )
_orthogonal("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p)
_orthogonal("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * q - k * p)
_orthogonal(
    "laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1)
)
_orthogonal("legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1))
