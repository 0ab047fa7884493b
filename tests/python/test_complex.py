"""Complex functions against C's in long double: special values, signed zeros and extreme sizes."""

import itertools

import numpy as np
import pytest

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp", "log", "log2", "log10"]
NAMES += ["sin", "sinh", "sqrt", "tan", "tanh"]
INF, NAN = np.inf, np.nan


def grid(sizes, dtype):
    parts = [sign * size for size in sizes for sign in (1, -1)]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def reference(name, z):
    return getattr(np, name)(z.astype(np.clongdouble)).astype(z.dtype)


def parts_of(z):
    return np.stack([z.real, z.imag], axis=-1)


def assert_close(z, got, expected, ulps):
    """Each part by itself, so that a large one hides no error in the other."""
    info = np.finfo(z.dtype)
    close = np.isclose(got, expected, rtol=ulps * info.eps, atol=info.smallest_normal, equal_nan=True)
    assert [(z[i], got[i], expected[i]) for i in np.flatnonzero(~close.all(axis=-1))] == []


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", NAMES)
def test_special_values(name, dtype):
    z = grid([0.0, 0.5, 1.0, 2.0, INF, NAN], dtype)
    got, expected = parts_of(getattr(tk, name)(z).numpy()), parts_of(reference(name, z))
    # The standard leaves open the sign of a part beside a NaN, and of one that goes round a circle for ever.
    is_circular = name in ("cos", "sin", "tan")
    is_open = np.isnan(expected).any(axis=-1) | np.isnan(z)
    is_open |= np.isinf(z.real if is_circular else z.imag) & (is_circular or name in ("exp", "tanh"))
    got[is_open], expected[is_open] = np.abs(got[is_open]), np.abs(expected[is_open])
    assert_close(z, got, expected, ulps=8)
    wrong_sign = (np.signbit(got) != np.signbit(expected)).any(axis=-1)
    assert z[wrong_sign].tolist() == []


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", NAMES)
def test_extreme_sizes(name, dtype):
    info = np.finfo(dtype)
    edge = np.log(info.max)
    sizes = [0, info.smallest_normal, 1e-20, 1e-7, 0.3, 1 - info.eps, 1, 1 + info.eps, 1.5, 19, edge + 0.5]
    z = grid([*sizes, edge + 30, 1e8, 1e9, 1e20, info.max], dtype)
    assert_close(z, parts_of(getattr(tk, name)(z).numpy()), parts_of(reference(name, z)), ulps=16)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    ("name", "cases"),
    [
        (
            "expm1",
            [
                (0, 0, 0, 0), (1, INF, NAN, NAN), (1, NAN, NAN, NAN), (INF, 0, INF, 0), (-INF, 2, -1, 0),
                (INF, 2, -INF, INF), (-INF, INF, -1, 0), (INF, INF, INF, NAN), (-INF, NAN, -1, 0),
                (INF, NAN, INF, NAN), (NAN, 0, NAN, 0), (NAN, 1, NAN, NAN), (1e-20, 1e-20, 1e-20, 1e-20),
            ],
        ),
        (
            "log1p",
            [
                (-1, 0, -INF, 0), (1, INF, INF, np.pi / 2), (1, NAN, NAN, NAN), (-INF, 1, INF, np.pi),
                (INF, 1, INF, 0), (-INF, INF, INF, 3 * np.pi / 4), (INF, NAN, INF, NAN), (NAN, INF, INF, NAN),
                (1e-20, 1e-20, 1e-20, 1e-20),
            ],
        ),
        (
            "sign",
            [
                (0, 0, 0, 0), (NAN, 1, NAN, NAN), (INF, NAN, NAN, NAN), (INF, INF, NAN, NAN),
                (-INF, 5, -1, 0), (2.4e38, -3.2e38, 0.6, -0.8), (3 * 2**-149, 4 * 2**-149, 0.6, 0.8),
            ],
        ),
    ],
)  # fmt: skip
def test_functions_that_c_lacks(name, cases, dtype):
    z = np.array([complex(*case[:2]) for case in cases], dtype)
    assert_close(z, parts_of(getattr(tk, name)(z).numpy()), np.array(cases)[:, 2:], ulps=4)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_least_numbers_keep_their_magnitude(dtype):
    info = np.finfo(dtype)
    z = np.array([1 + 1j], dtype) * info.smallest_subnormal
    log_magnitude = np.log(float(info.smallest_subnormal)) + np.log(2) / 2
    np.testing.assert_allclose(tk.log(z).numpy().real, log_magnitude, rtol=2 * info.eps)
    np.testing.assert_allclose(tk.sign(z), (1 + 1j) / np.sqrt(2), rtol=2 * info.eps)
