"""Fits the polynomials of the math functions, and prints src/expr/math_coefficients.h.

Run it as `python tools/fit_math.py | clang-format-19 --assume-filename=x.h > src/expr/math_coefficients.h`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
LN2 = math.log(2)


@dataclass(frozen=True)
class Problem:
    """A polynomial in `variable` that should equal `target`, each given at the same points."""

    name: str
    meaning: str
    degree: int
    variable: Array
    target: Array
    weight: Array
    """The relative error in the final result for each unit of error in the polynomial."""
    dtype: type[np.floating] = np.float32


def points(low: float, high: float) -> Array:
    """Chebyshev nodes. There is an even number, so that none is the 0/0 in the middle of a range."""
    angles = (np.arange(2000) + 0.5) * (np.pi / 2000)
    return (low + high) / 2 - (high - low) / 2 * np.cos(angles)


def each(function: Callable[[float], float], x: Array) -> Array:
    return np.array([function(value) for value in x])


def float32_problems() -> list[Problem]:
    # Each range has a margin, since the multiple that is taken off the argument is itself rounded.
    r = points(-0.3467, 0.3467)
    f = points(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    a = points(0, 1.571)
    x = points(0, 3.9)
    erf = each(math.erf, x)
    gap = each(math.erfc, x) * (1 + erf)  # 1 - erf^2, without cancellation
    u = erf * np.sqrt(float(np.float32(math.pi / 4)) / gap)
    t, s = points(0, 1), points(0, 0.5)
    tail = (np.expm1(r) - r) / r**2
    return [
        Problem(
            "exp", "exp(r/2) = 1 + r P(r), |r| <= ln 2", 5, 2 * r, np.expm1(r) / (2 * r), 2 * r / np.exp(r)
        ),
        Problem("expm1", "exp(r) - 1 = r + r^2 P(r), |r| <= ln 2 / 2", 4, r, tail, r**2 / np.expm1(r)),
        Problem(
            "tanh",
            "(1 - exp(-2r))/2 = r + r^2 P(r), |r| <= ln 2 / 4",
            4,
            -r / 2,
            -2 * tail,
            r**2 / 2 / np.expm1(r),
        ),
        Problem(
            "log",
            "log(1 + f) = f + f^2 P(f), 1/2 <= (1 + f)^2 <= 2",
            7,
            f,
            (np.log1p(f) - f) / f**2,
            f**2 / np.log1p(f),
        ),
        Problem(
            "erf",
            "erf(x) = u/sqrt(pi/4 + u^2), u = x + x^3 P(x^2)",
            7,
            x**2,
            (u - x) / x**3,
            x**3 / u * np.maximum(gap, 1e-7),
        ),
        Problem("sin", "sin(r) = r P(r^2), |r| <= pi/2", 4, a**2, np.sin(a) / a, a / np.sin(a), np.float64),
        Problem(
            "atan",
            "atan(t) = t + t^3 P(t^2), |t| <= 1",
            7,
            t**2,
            (np.arctan(t) - t) / t**3,
            t**3 / np.arctan(t),
        ),
        Problem(
            "asin",
            "asin(s) = s + s^3 P(s^2), |s| <= 1/2",
            4,
            s**2,
            (np.arcsin(s) - s) / s**3,
            s**3 / np.arcsin(s),
        ),
    ]


def series(term: Callable[[int], np.longdouble], x: Array) -> Array:
    return np.asarray(np.polynomial.polynomial.polyval(x, np.array([term(k) for k in range(40)])))


def float64_problems() -> list[Problem]:
    """Their values have the precision of a long double."""
    one = np.longdouble(1)
    r, s, a, t, h, x, far = (
        points(low, high).astype(np.longdouble)
        for low, high in [(-0.3467, 0.3467), (0, 0.1716), (0, 0.7855), (0, 0.4143), (0, 0.5), (0, 1), (1, 6)]
    )
    erf = series(lambda k: (-one) ** k / math.factorial(k) / (2 * k + 1), x**2) / np.sqrt(np.arctan(one))
    erfc = each(math.erfc, far).astype(np.longdouble)
    table = [
        (
            "expm1",
            "exp(r) - 1 = r + r^2 P(r), |r| <= ln 2 / 2",
            10,
            r,
            (np.expm1(r) - r) / r**2,
            r**2 / np.expm1(r),
        ),
        (
            "log",
            "2 atanh(s) = 2s + 2s^3/3 + s^5 P(s^2), |s| <= 0.1716",
            7,
            s**2,
            series(lambda k: 2 * one / (2 * k + 5), s**2),
            s**4 / 2,
        ),
        ("sin", "sin(r) = r + r^3 P(r^2), |r| <= pi/4", 5, a**2, (np.sin(a) - a) / a**3, a**3 / np.sin(a)),
        (
            "cos",
            "cos(r) = 1 - r^2/2 + r^4 P(r^2), |r| <= pi/4",
            5,
            a**2,
            (np.cos(a) - 1 + a**2 / 2) / a**4,
            a**4 / np.cos(a),
        ),
        (
            "atan",
            "atan(t) = t + t^3 P(t^2), |t| <= tan(pi/8)",
            10,
            t**2,
            (np.arctan(t) - t) / t**3,
            t**3 / np.arctan(t),
        ),
        (
            "asin",
            "asin(s) = s + s^3 P(s^2), |s| <= 1/2",
            11,
            h**2,
            (np.arcsin(h) - h) / h**3,
            h**3 / np.arcsin(h),
        ),
        ("erf", "erf(x) = x + x P(x^2), |x| <= 1", 11, x**2, erf - 1, 1 / erf),
        ("erfc", "erfc(x) = exp(P(x - 1)), 1 <= x <= 6", 16, far - 1, np.log(erfc), np.maximum(erfc, 1e-16)),
    ]
    return [
        Problem(f"wide_{name}", meaning, degree, variable, target, weight, np.float64)
        for name, meaning, degree, variable, target, weight in table
    ]


def minimax(basis: Array, target: Array) -> Array:
    """Minimises the largest residual, by Lawson's reweighted least squares."""
    basis, target = basis.astype(np.float64), target.astype(np.float64)
    scale = np.abs(basis).max(axis=0)
    emphasis = np.ones(len(target))
    for _ in range(100):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis / scale * root[:, None], target * root)[0] / scale
        emphasis *= np.abs(basis @ solution - target)
        emphasis /= emphasis.sum()
    return np.asarray(solution, dtype=np.float64)


def fit(problem: Problem) -> tuple[list[float], float]:
    """The coefficients, lowest first, and their error. Each is rounded in turn, and the rest fitted again."""
    basis = np.vander(problem.variable, problem.degree + 1, increasing=True) * problem.weight[:, None]
    residual = problem.target * problem.weight
    coefficients: list[float] = []
    for power in range(problem.degree + 1):
        rest = basis[:, power:]
        solution = minimax(rest, residual)
        if rest.dtype == np.longdouble:  # Iterative refinement, since the solver works in float64.
            solution = solution + minimax(rest, residual - rest @ solution)
        coefficients.append(float(problem.dtype(solution[0])))
        residual = residual - coefficients[-1] * basis[:, power]
    return coefficients, float(np.abs(residual).max())


def main() -> None:
    print("// Minimax polynomials, lowest power first. Written by tools/fit_math.py.")
    print("#pragma once\n\nnamespace tensorkiln::expr {\n")
    for problem in float32_problems() + float64_problems():
        coefficients, error = fit(problem)
        values = ", ".join(str(problem.dtype(c)) for c in coefficients)
        print(f"/// {problem.meaning}. Relative error {error:.1e}.")
        print(f"inline constexpr double {problem.name}_coefficients[] = {{{values}}};\n")
    print("}  // namespace tensorkiln::expr")


if __name__ == "__main__":
    main()
