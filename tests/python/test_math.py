"""The vector math functions of two operands. Those of one are in tests/cpp/compiler/math_test.cpp."""

import numpy as np
import pytest
from onnx_text import assert_same, f32, model, run

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = f32(
    [0, 1e-45, 1e-39, 1e-30, 0.5, 1, 1 + 2**-23, 2, 2.5, 3, 2**24 - 1, 2**24, 1e30, 3.4e38, np.inf, np.nan]
)


def pairs():
    rng, edges = np.random.default_rng(0), np.concatenate([EDGES, -EDGES])
    parts = [
        np.reshape(np.meshgrid(edges, edges), (2, -1)),
        rng.integers(0, 2**32, (2, 20000), np.uint32).view("f"),
    ]
    parts += [f32(rng.normal(size=(2, 20000)) * [[width], [40 / width]]) for width in (1, 10, 1e5)]
    parts.append(f32([1 + rng.normal(size=20000) * 1e-3, rng.normal(size=20000) * 5e4]))
    return np.concatenate(parts, 1)


@pytest.mark.parametrize(("name", "bound"), [("atan2", 4), ("pow", 0.51)])
def test_it_is_within_its_bound(name, bound):
    x, y = pairs()
    exact, actual = getattr(np, name)(x.astype("d"), y.astype("d")), getattr(tk, name)(x, y).numpy()
    nearest = exact.astype("f")
    ordinary = np.isfinite(nearest) & (exact != 0)
    assert_same(actual[~ordinary], nearest[~ordinary])
    assert_same(np.signbit(actual[~np.isnan(exact)]), np.signbit(exact[~np.isnan(exact)]))
    assert np.nanmax(np.abs(actual - exact)[ordinary] / np.abs(np.spacing(nearest))[ordinary]) <= bound
    assert np.isfinite(actual[ordinary]).all()


def test_a_power_or_logarithm_that_float32_holds_is_exact():
    x, y = (a.ravel() for a in np.meshgrid(np.arange(-27, 28, dtype="f"), np.arange(6, dtype="f")))
    assert_same(tk.pow(x, y).numpy(), f32(x.astype(int) ** y.astype(int)))
    assert_same(tk.pow(x * x, np.full_like(x, 0.5)).numpy(), np.abs(x))
    assert_same(tk.log10(f32(10 ** np.arange(11))).numpy(), f32(np.arange(11)))


def test_a_remainder_is_exact():
    x, y = pairs()
    program = tk.compile(model("g (float[n] x, float[n] y) => (float z) { z = Mod<fmod=1>(x, y) }"))
    actual, expected = run(program, x=x, y=y)[0], np.fmod(x, y)
    assert_same(actual, expected)
    assert_same(np.signbit(actual[~np.isnan(expected)]), np.signbit(expected[~np.isnan(expected)]))
    assert_same(tk.remainder(x, y).numpy(), np.remainder(x, y))
