"""Fits the polynomials in src/expr/expand.cpp, and prints src/expr/math_coefficients.h.

Run it as `python tools/fit_math.py | clang-format-19 --assume-filename=x.h > src/expr/math_coefficients.h`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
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


def problems() -> list[Problem]:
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


def minimax(basis: Array, target: Array) -> Array:
    """Minimises the largest residual, by Lawson's reweighted least squares."""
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
        coefficients.append(float(problem.dtype(minimax(basis[:, power:], residual)[0])))
        residual = residual - coefficients[-1] * basis[:, power]
    return coefficients, float(np.abs(residual).max())


def main() -> None:
    print("// Minimax polynomials, lowest power first. Written by tools/fit_math.py.")
    print("#pragma once\n\nnamespace tensorkiln::expr {\n")
    for problem in problems():
        coefficients, error = fit(problem)
        values = ", ".join(str(problem.dtype(c)) for c in coefficients)
        print(f"/// {problem.meaning}. Relative error {error:.1e}.")
        print(f"inline constexpr double {problem.name}_coefficients[] = {{{values}}};\n")
    print("}  // namespace tensorkiln::expr")


if __name__ == "__main__":
    main()
