"""Long float sums are added in blocks, however their terms are spread over axes.

Equal terms are the worst case: every addition to a running total then rounds the same way.
"""

import numpy as np
import pytest

import tensorkiln as tk

TERM = np.float32(0.1)
BOUND = 1e-4
fixed_or_symbolic = pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])


def result_of(function, arrays, symbolic, device):
    ports = [
        tk.TensorDesc([f"n{size}" if symbolic else size for size in array.shape], "float32")
        for array in arrays
    ]
    return tk.jit(function, device=device).compile(*ports)(*arrays).to("cpu").numpy()


@fixed_or_symbolic
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((64, 2, 160, 160), (0, 2, 3)),
        ((900, 2, 1000, 3), (0, 2)),
        ((100, 2, 100, 2, 100, 2), (0, 2, 4)),
        ((20_000_000, 2), (0,)),
        ((1000, 2, 1000, 16), (0, 2)),
    ],
)
def test_a_reduction(shape, axes, symbolic, device):
    total = result_of(lambda x: x.sum(axis=axes), [np.full(shape, TERM)], symbolic, device)
    np.testing.assert_allclose(total, np.prod([shape[axis] for axis in axes]) * float(TERM), rtol=BOUND)


@fixed_or_symbolic
@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("ik,kj->ij", (4, 4_000_000), (4_000_000, 4)),
        ("nck,ndk->cd", (3, 8, 150_001), (3, 16, 150_001)),
        ("nchw,ndwh->cd", (2, 7, 300, 301), (2, 16, 301, 300)),
    ],
)
def test_a_product(equation, a, b, symbolic, device):
    arrays = [np.full(a, TERM), np.ones(b, np.float32)]
    total = result_of(lambda x, y: tk.einsum(equation, x, y), arrays, symbolic, device)
    np.testing.assert_allclose(total, np.prod(b) / total.shape[1] * float(TERM), rtol=BOUND)


@fixed_or_symbolic
def test_a_product_in_blocks_takes_each_term_once(symbolic):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (3, rows, 5003)).astype(np.float32) for rows in (7, 19))
    total = result_of(lambda x, y: tk.einsum("nck,ndk->cd", x, y), [a, b], symbolic, "cpu")
    np.testing.assert_array_equal(total, np.einsum("nck,ndk->cd", a, b))


def test_a_convolution_with_a_huge_window(device):
    x, w = np.full((1, 40, 100, 102), TERM), np.ones((16, 40, 100, 100), np.float32)
    total = result_of(lambda x: tk.conv2d(x, w), [x], False, device)
    np.testing.assert_allclose(total, 400_000 * float(TERM), rtol=BOUND)


def test_a_running_sum():
    totals = tk.cumsum(np.full(2_000_000, TERM)).numpy()
    np.testing.assert_allclose(totals, np.arange(1, len(totals) + 1) * float(TERM), rtol=BOUND)
