"""Scatters, loops with a condition, and reductions whose terms data chooses."""

import itertools

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, noise
from tensor_support import raises

import tensorkiln as tk
from tensorkiln import te

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("reducer", UFUNCS)
def test_a_scatter_is_numpys_at(reducer):
    x, rows, columns, updates = noise(5, 4, 3), np.int32([[4], [0], [4]]), np.int64([1, -1, 1]), noise(3, 3)
    result = tk.jit(lambda x, i, j, u: te.scatter(x, (i, j), u, reducer))(x, rows, columns, updates)
    UFUNCS[reducer].at(x, (rows, columns), updates)
    assert_close(result.numpy(), x)


def test_a_scatter_checks_its_arguments():
    count = tk.jit(lambda ids: te.scatter(np.zeros(4, np.int32), ids, 1, "sum"))
    assert count(np.array([1, 1, 3, 0, 1, 3])).tolist() == [1, 3, 0, 2]
    with raises(IndexError, "4"):
        count(np.array([1, 1, 3, 0, 1, 4]))
    with raises(ValueError, "'mean'"):
        tk.jit(lambda x, ids: te.scatter(x, ids, x, "mean"))(noise(2), np.arange(2))


def test_a_loop_runs_while_its_condition_holds():
    def roots(x, tolerance):
        def is_far(state):
            return tk.max(tk.abs(state[0] ** 2 - x)) > tolerance

        return te.while_loop(is_far, lambda s: ((s[0] + x / s[0]) / 2, s[1] + 1), (x, 0))

    program = tk.jit(roots).compile(tk.TensorDesc(("n",), "float64"), np.array(1e-9))
    root, steps = program(np.array([4.0, 2, 1e4]), np.array(1e-9))
    assert_close(root.numpy(), np.sqrt([4, 2, 1e4]), 1e-9)
    assert steps.item() == 11 and program(np.ones(2), np.array(1e-9))[1].item() == 0


def test_loops_nest_and_use_sizes_from_outside():
    x = te.placeholder((te.var("n"),))

    def outer(state):
        i, total = state
        _, total = te.while_loop(lambda s: s[0] < i, lambda s: (s[0] + 1, s[1] + 2), (0, total))
        return i + 1, total

    _, total = te.while_loop(lambda s: s[0] < x.shape[0], outer, (0, 0))
    assert te.build(x, total)(noise(5)).item() == 20


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [(lambda s: s[1:], ValueError, "keep its shape"), (lambda s: s > 0, TypeError, "starts as f32")],
)
def test_a_state_keeps_its_type(body, kind, message):
    with raises(kind, message):
        tk.jit(lambda x: te.while_loop(lambda s: tk.sum(s) < 9, body, x))(noise(3))


@pytest.mark.parametrize("name", ["sum", "min", "max"])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_a_segment_reduction_is_one_pass(name, dtype):
    def segments(ids, v):
        i = te.reduce_axis((0, v.shape[0]))
        return te.compute(
            (50, 3), lambda b, c: getattr(te, name)(v[i, c], axis=i, where=te.all(ids[i] == b, i % 7 > 0))
        )

    ids, v, f = np.random.default_rng(0).integers(-5, 60, 300).astype(dtype), noise(300, 3), tk.jit(segments)
    expected = np.full((50, 3), {"sum": 0.0, "min": np.inf, "max": -np.inf}[name])
    counts = (ids >= 0) & (ids < 50) & (np.arange(300) % 7 > 0)
    UFUNCS[name].at(expected, ids[counts], v[counts])
    assert_close(f(ids, v).numpy(), expected)
    assert "scatter" in f.explain()


def test_a_histogram_and_a_long_segment_are_exact():
    def both(ids, v):
        i = te.reduce_axis((0, v.shape[0]))
        return te.compute(
            (16,), lambda b: (te.sum(ids[i] == b, axis=i), te.sum(v[i], axis=i, where=b == ids[i]))
        )

    counts, sums = tk.jit(both)(np.full(1 << 21, 3), np.full(1 << 21, 0.1, np.float32))
    assert_same(counts.numpy(), (np.arange(16) == 3).astype(np.int32) << 21)
    assert_close(sums.numpy(), counts.numpy() * 0.1)


@pytest.mark.parametrize("columns", [1, 40])
def test_a_sparse_product_with_rows_of_any_length(columns):
    def product(starts, where, values, x):
        def element(i, c):
            j = te.reduce_axis((starts[i], starts[i + 1]))
            return te.sum(values[j] * x[where[j], c], axis=j)

        return te.compute((starts.shape[0] - 1, columns), element)

    starts = np.cumsum([0, 3, 0, 2000, 16, 17, 1, 64, 0])
    where, values, x = np.arange(starts[-1]) * 7 % 30, noise(starts[-1]), noise(30, columns)
    expected = [values[a:b].astype(np.float64) @ x[where[a:b]] for a, b in itertools.pairwise(starts)]
    assert_close(tk.jit(product)(starts, where, values, x).numpy(), np.stack(expected))
    with raises(IndexError, "values|where"):
        tk.jit(product)(starts + 1, where, values, x)
