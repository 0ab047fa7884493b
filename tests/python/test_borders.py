"""Stencils and concatenations get separate code away from their borders, and the same values."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx_text import assert_same, model, noise, run
from reports import launches

from tensorkiln import te


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize("mode", ["edge", "constant"])
def test_a_blur_at_every_width(mode, unrolled):
    height, width = te.var("h"), te.var("w")
    x = te.placeholder((height, width))

    def tap(i, j):
        if mode == "edge":
            return x[te.min(te.max(i, 0), height - 1), te.min(te.max(j, 0), width - 1)]
        return te.if_then_else(te.all(i >= 0, i < height, j >= 0, j < width), x[i, j], 0.0)

    def element(i, j):
        if unrolled:
            return sum(tap(i + r - 1, j + s - 2) for r in range(3) for s in range(5))
        r, s = te.reduce_axis((-1, 2)), te.reduce_axis((-2, 3))
        return te.sum(tap(i + r, j + s), axis=[r, s])

    program = te.build([x], [te.compute(x.shape, element)])
    for columns in range(1, 110):
        image = whole_numbers(1 + columns % 5, columns)
        windows = sliding_window_view(np.pad(image, [(1, 1), (2, 2)], mode), (3, 5))
        np.testing.assert_array_equal(program(image), windows.sum((2, 3)))


def test_a_guard_around_a_product_keeps_an_infinite_weight_out_of_the_border():
    x, w = te.placeholder((20, 17)), te.placeholder((3, 17, 24))
    r, c = te.reduce_axis((0, 3)), te.reduce_axis((0, 17))

    def element(i, f):
        inside = te.all(i + r >= 1, i + r <= 20)
        return te.sum(te.if_then_else(inside, x[i + r - 1, c] * w[r, c, f], 0.0), axis=[r, c])

    program = te.build([x, w], [te.compute((20, 24), element)])
    assert launches(program, "contraction")
    signal, weights = whole_numbers(20, 17), whole_numbers(3, 17, 24)
    expected = np.einsum("icr,rcf->if", sliding_window_view(np.pad(signal, [(1, 1), (0, 0)]), 3, 0), weights)
    weights[0, 5, 7] = expected[1:, 7] = np.inf
    expected[0, 7] = (signal[:2] * weights[1:, :, 7]).sum()
    np.testing.assert_array_equal(program(signal, weights), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_each_part_of_a_long_row_has_its_own_elements(dtype, is_symbolic):
    kind = "int8" if dtype is np.int8 else "float"
    for widths in (1, 1, 1452), (33, 0, 17), (20_001, 15, 9000), (0, 70, 0):
        parts = [(noise(90, width, seed=width) * 20).astype(dtype) for width in widths]
        sizes = "ijk" if is_symbolic else widths
        ports = ", ".join(f"{kind}[90, {size}] {name}" for name, size in zip("abc", sizes, strict=True))
        text = f"g ({ports}) => (y) {{ n = Neg(a)  p = Add(c, one)  y = Concat<axis = 1>(n, b, p) }}"
        (y,) = run(model(text, one=dtype(1)), **dict(zip("abc", parts, strict=True)))
        assert_same(y, np.concatenate([-parts[0], parts[1], parts[2] + 1], 1))
