"""The derivatives of products, of any order: at zeros, and where a part of the factors is out of range."""

import itertools
import math
import re

import numpy as np
import pytest
from onnx_text import assert_close

import tensorkiln as tk
from tensorkiln import te

FACTORS = [[2, 3, 5, 7, 1], [2, 0, 5, 7, 1], [2, 0, 0, 7, 3], [0, 3, 0, 0, 2], [0, 0, 0, 0, 5], [0] * 5]
IDS = np.array([0] * 4 + [1] * 996)  # Enough for the scatter to be a kernel.
times = te.comm_reducer(lambda a, b: a * b, lambda t: te.const(1, t))


def as_formula(x, _):
    k = te.reduce_axis((0, x.shape[0]))
    return te.compute((), lambda: times(x[k], axis=k))


def over_two_axes(x, _):
    row = tk.concat([x, tk.ones(1, dtype=x.dtype)])
    return tk.prod(tk.stack([tk.reshape(row + 1, (3, 2)), tk.reshape(row, (3, 2))], axis=1), axis=(0, 2))[1]


def scattered(x, ids):
    ones = tk.ones(999, dtype=x.dtype)
    return te.scatter(tk.concat([x[:1], ones]), ids, tk.concat([x[1:], ones[:996]]), "prod")[0]


def in_a_scan(x, _):
    state = te.placeholder((3,), x.dtype)
    rows = te.compute((3, 5), lambda t, j: te.if_then_else(t == 2, x[j] * state[t - 1], 1))
    return te.scan(tk.ones(1, dtype=x.dtype), tk.prod(rows, axis=1), state)[2]


def running_in_a_scan(x, _):
    state = te.placeholder((3, 5), x.dtype)
    rows = te.compute((3, 5), lambda t, j: te.if_then_else(t == 2, x[j] * state[t - 1, j], 1))
    return te.scan(tk.ones((1, 5), dtype=x.dtype), tk.cumulative_prod(rows, axis=1), state)[2, 4]


def in_a_scan_that_reads_no_state(x, _):
    step = tk.prod(tk.stack([x + 1, x]), axis=1, keepdims=True)
    return te.scan(tk.zeros((1, 1), dtype=x.dtype), step, te.placeholder((2, 1), x.dtype))[1, 0]


# Each is the product of five factors.
PRODUCTS = {
    "prod": lambda x, _: tk.prod(x),
    "short": lambda x, _: tk.prod(x[:3]) * tk.prod(x[3:]),
    "two axes": over_two_axes,
    "cumulative": lambda x, _: tk.cumulative_prod(x)[4],
    "columns": lambda x, _: tk.cumulative_prod(tk.stack([x + 1, x], axis=1), axis=0)[4, 1],
    "exclusive": lambda x, _: tk.op("CumProd", tk.concat([x[:1], x]), 0, exclusive=1, reverse=1)[0],
    "formula": as_formula,
    "scatter": scattered,
    "scan": in_a_scan,
    "running scan": running_in_a_scan,
    "stateless scan": in_a_scan_that_reads_no_state,
}


def derivative(x, by):
    return math.prod(np.delete(x, by)) if len(set(by)) == len(by) else 0


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_each_order_is_exact_at_zeros(product):
    function, earlier = product, []
    for position in 3, 1, 2, 0:
        slopes = tk.grad(function)
        for x in np.float64(FACTORS):
            assert slopes(x, IDS).tolist() == pytest.approx([derivative(x, [*earlier, i]) for i in range(5)])
        earlier.append(position)

        def function(x, ids, slopes=slopes, position=position):
            return slopes(x, ids)[position]


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", ["prod", "cumulative", "scatter"])
def test_adjoints_that_depend_on_the_factors(name, dtype):
    import torch

    def mixed(y, x):
        return ((y + 1) * (y + x)).real.sum() if torch.is_tensor(y) else tk.sum(tk.real((y + 1) * (y + x)))

    def expected(x):
        x = torch.tensor(x, requires_grad=True)
        y = math.prod(x)
        for _ in range(3):
            [y] = torch.autograd.grad(mixed(y, x), x, create_graph=True)
        return y.detach().resolve_conj().numpy()

    function = PRODUCTS[name]
    for _ in range(3):
        function = tk.grad(lambda x, ids, inner=function: mixed(inner(x, ids), x))
    for x in np.array(FACTORS, dtype) * (0.25 if dtype == "float64" else 0.2 - 0.1j):
        assert_close(function(x, IDS).numpy(), expected(x))


@pytest.mark.parametrize("running", [False, True])
def test_jacobians_of_jacobians_at_a_symbolic_size(running):
    x = te.placeholder((2, te.var("n")), "float64")
    y = tk.cumulative_prod(x, axis=1)[:, -1] if running else tk.prod(x, axis=1)
    for _ in range(3):
        [y] = te.gradient(y, [x])
    program = te.build([x], [y])
    for rows in np.float64(FACTORS[2:4]), np.float64([[0, 0, 0], [2, 3, 0]]):
        n = rows.shape[1]
        expected = np.zeros((2, *(2, n) * 3))
        for r, (i, j, k) in itertools.product(range(2), np.ndindex(n, n, n)):
            expected[r, r, i, r, j, r, k] = derivative(rows[r], [i, j, k])
        assert_close(program(rows).numpy(), expected)


@pytest.mark.parametrize("name", ["prod", "cumulative", "formula", "scatter"])
@pytest.mark.parametrize(("dtype", "huge"), [("float32", 2.0**100), ("float64", 2.0**1000)])
def test_slopes_in_range_of_a_product_that_is_not(name, dtype, huge):
    slopes, tiny = tk.grad(PRODUCTS[name]), 1 / huge
    for x, expected in [
        ([huge, huge, 0, 5, 1], [0, 0, math.inf, 0, 0]),
        ([huge, huge, tiny, 0, 1], [0, 0, 0, huge, 0]),
        ([tiny, tiny, 1, 1, 1], [tiny, tiny, 0, 0, 0]),
        ([huge, huge, 1, tiny, tiny], [tiny, tiny, 1, huge, huge]),
    ]:
        assert slopes(np.array(x, dtype), IDS).tolist() == expected


@pytest.mark.parametrize("name", ["prod", "cumulative", "formula", "scatter"])
@pytest.mark.parametrize("size", [2.0**100, 2.0**-100])
def test_an_adjoint_that_brings_slopes_back_in_range(name, size):
    slopes = tk.grad(lambda x, ids: PRODUCTS[name](x, ids) * (1 / size))
    assert slopes(np.float32([size, size, 1, 1, 1]), IDS).tolist() == [1, 1, size, size, size]


@pytest.mark.parametrize("name", ["prod", "cumulative", "formula", "scatter"])
def test_a_factor_that_is_not_finite_leaves_its_own_slope_alone(name):
    slopes, inf = tk.grad(PRODUCTS[name]), math.inf
    for x in [inf, 2, 3, 4, 5], [2, 3, -inf, 4, 5], [2, -inf, inf, -1, -inf], [2, 3, 4, math.nan, 5]:
        assert_close(slopes(np.float32(x), IDS).numpy(), np.float32([derivative(x, [i]) for i in range(5)]))
    assert slopes(np.float32([inf, 2, 0, 4, 5]), IDS).numpy()[[0, 2]].tolist() == [0, inf]


@pytest.mark.parametrize("product", [tk.prod, tk.cumulative_prod])
def test_gradient_descent_as_a_scan(product):
    def step(rows):
        return rows - 0.1 * tk.grad(lambda rows: tk.sum(product(rows, axis=1)))(rows)

    def scanned(x):
        state = te.placeholder((3, 5), "float64")
        return tk.sum(
            te.scan(x[None], step(te.compute((3, 5), lambda t, j: state[t - 1, j] + x[j])), state)[2]
        )

    def unrolled(x):
        return tk.sum(step(step(2 * x[None]) + x))

    for x in np.float64(FACTORS) / 4:
        assert_close(tk.jit(scanned)(x).numpy(), tk.jit(unrolled)(x).numpy())
        assert_close(tk.grad(scanned)(x).numpy(), tk.grad(unrolled)(x).numpy())


def test_the_gradient_of_sliding_products_stores_no_windows():
    x, k = te.placeholder((21_999,)), te.reduce_axis((0, 2000))
    program = te.build(
        [x], te.gradient(tk.sum(te.compute((20_000,), lambda i: times(x[i + k], axis=k))), [x])
    )
    assert program(np.ones(21_999, "f")).tolist() == np.convolve(np.ones(20_000), np.ones(2000)).tolist()
    assert int(re.search(r"arena: (\d+)", program.explain())[1]) < 20_000 * 2000 // 4


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("function", [tk.prod, lambda x: tk.cumulative_prod(x)[-1]], ids=["prod", "running"])
def test_long_products_that_return_to_their_range(function, dtype):
    slopes = tk.grad(lambda x: tk.real(function(x)))
    bends = tk.grad(lambda x: tk.real(slopes(x)[0]))
    for x in np.tile([1024, 1 / 1024], 50_000), np.repeat([1024, 1 / 1024], 50_000):
        assert np.array_equal(slopes(x.astype(dtype)).numpy(), 1 / x)
        assert np.array_equal(bends(x.astype(dtype)).numpy(), np.r_[0, 1 / x[1:] / x[0]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["prod", "cumulative", "formula", "scatter"])
def test_halves(name, dtype):
    slopes, x = tk.grad(PRODUCTS[name]), tk.asarray(FACTORS[1], dtype=dtype)
    assert slopes(x, IDS).tolist() == [0, 70, 0, 0, 0]
    assert tk.grad(lambda x, ids: slopes(x, ids)[1])(x, IDS).tolist() == [35, 0, 14, 10, 70]


@pytest.mark.parametrize("shape", [(0,), (1,), (0, 5), (5, 0), (1, 5), (5, 1)])
def test_empty_and_single_factors(shape):
    for function in lambda x: tk.prod(x, axis=0), lambda x: tk.cumulative_prod(x, axis=0)[-1:]:
        slopes = tk.grad(lambda x, function=function: tk.sum(function(x)))
        bends = tk.grad(lambda x, slopes=slopes: tk.sum(slopes(x)))
        assert_close(slopes(np.ones(shape)).numpy(), np.ones(shape))
        assert_close(bends(np.ones(shape)).numpy(), np.full(shape, shape[0] - 1.0))


def test_a_scatter_of_rows_at_symbolic_sizes():
    m, n, width = te.var("m"), te.var("n"), te.var("width")
    x, rows = te.placeholder((m, width), "float64"), te.placeholder((n, width), "float64")
    ids = te.placeholder((n,), "int64")
    slopes = te.gradient(tk.sum(te.scatter(x, ids, rows, "prod")), [x, rows])
    program = te.build([x, ids, rows], [*slopes, *te.gradient(tk.sum(slopes[0]), [rows])])
    results = program(
        np.float64([[2, 0], [3, 5]]), np.array([0, -2, 1]), np.float64([[0, 7], [4, 0], [0, 6]])
    )
    assert [result.tolist() for result in results] == [
        [[0, 0], [0, 6]],
        [[8, 0], [0, 0], [3, 5]],
        [[4, 0], [0, 7], [1, 1]],
    ]
    for shape in (2, 2), (0, 2), (2, 0):
        by_data = program(np.zeros(shape), np.zeros(0, "int64"), np.zeros((0, shape[1])))[0]
        assert_close(by_data.numpy(), np.ones(shape))


def test_symbolic_axes_that_are_empty():
    x = te.placeholder((te.var("a"), te.var("b"), te.var("c")), "float64")
    [slopes] = te.gradient(tk.sum(tk.prod(x, axis=(0, 2))), [x])
    program = te.build([x], [slopes, *te.gradient(tk.sum(slopes), [x])])
    for shape in itertools.product([0, 1, 3], repeat=3):
        first, second = program(np.ones(shape))
        assert_close(first.numpy(), np.ones(shape))
        assert_close(second.numpy(), np.full(shape, shape[0] * shape[2] - 1.0))
