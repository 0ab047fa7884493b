"""`te.gradient` and `tk.grad`, against finite differences and known values."""

import os
import pickle
import random

import numpy as np
import pytest
from finite_differences import check_gradient
from onnx_text import assert_close
from reports import launches
from tensor_support import raises

import tensorkiln as tk
from tensorkiln import te


def reals(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def check(function, *arrays, symbolic=False):
    sizes = {}
    size = (lambda n: sizes.setdefault(n, te.var(f"n{n}"))) if symbolic else int
    inputs = [te.placeholder([size(n) for n in x.shape], x.dtype.name, f"x{i}") for i, x in enumerate(arrays)]
    return check_gradient(inputs, function(*inputs), arrays)


def over(extent, term, reducer=te.sum):
    k = te.reduce_axis((0, extent))
    return reducer(term(k), axis=k)


def padded(x, i):
    return te.if_then_else(te.all(i >= 0, i < x.shape[0]), x[i], 0)


product = te.comm_reducer(lambda a, b: a * b, lambda t: te.const(1, t))
soft_or = te.comm_reducer(lambda a, b: a + b - a * b, lambda t: te.const(0, t))
best_pair = te.comm_reducer(
    lambda a, b: tuple(te.Select(a[0] >= b[0], p, q) for p, q in zip(a, b, strict=True)),
    lambda s, t: (te.min_value(s), te.const(0, t)),
)

# Of a vector of 12 and one of 3.
FORMULAS = {
    "reversed": lambda x, w, n, i: x[n - 1 - i] * w[0],
    "repeated": lambda x, w, n, i: x[i // 5] * w[i % 3],
    "rolled": lambda x, w, n, i: x[(i + 5) % n] * x[(i - 1) % n],
    "clamped": lambda x, w, n, i: x[te.min(i + 2, n - 1)] * x[te.max(i - 3, 0)],
    "squared index": lambda x, w, n, i: x[i * i % n],
    "padded window": lambda x, w, n, i: over(w.shape[0], lambda k: padded(x, i + k - 1) * w[k]),
    "strided, dilated": lambda x, w, n, i: over(w.shape[0], lambda k: padded(x, 3 * i - 2 * k) * w[k]),
    "normalised": lambda x, w, n, i: x[i] / te.sqrt(over(n, lambda k: x[k] * x[k])),
    "nested": lambda x, w, n, i: over(3, lambda j: te.tanh(over(n, lambda k: te.sin(x[k] * w[j] + x[i])))),
    "guarded sum": lambda x, w, n, i: te.if_then_else(
        i + 3 <= n, te.exp(over(3, lambda k: x[i + k] * w[k])), x[i]
    ),
    "triangle": lambda x, w, n, i: over(i + 1, lambda k: x[k] * x[i - k]),
    "maximum": lambda x, w, n, i: over(n, lambda k: x[k], te.max) * x[i],
    "least of a formula": lambda x, w, n, i: over(3, lambda k: (x[i] - w[k]) ** 2, te.min),
    "product": lambda x, w, n, i: over(3, lambda k: w[k] + x[i], product),
    "any reducer": lambda x, w, n, i: over(3, lambda k: w[k] * x[i], soft_or),
    "payload": lambda x, w, n, i: over(3, lambda k: (w[k] * x[i], te.sin(w[k]) * x[i]), best_pair)[1],
    "interpolated": lambda x, w, n, i: (
        w[(j := te.floor(p := te.sigmoid(x[i]) * 2).astype("int32"))] * (1 + j - p) + w[j + 1] * (p - j)
    ),
    "safe root": lambda x, w, n, i: te.Select(x[i] > 0, te.sqrt(x[i]), 0),
}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(name, symbolic):
    def function(x, w):
        return te.compute(x.shape, lambda i: FORMULAS[name](x, w, x.shape[0], i))

    check(function, reals(12), reals(3), symbolic=symbolic)


UNARY = """acos asin asinh atan atanh cos cosh erf exp exp2 exp10 expm1 log log2 log10 log1p rsqrt sigmoid
    sin sinh sqrt tan tanh abs"""


@pytest.mark.parametrize("name", [*UNARY.split(), "acosh"])
def test_math_functions(name):
    """Powers of two and of ten have formulas of their own."""
    x = np.array([0.1, 0.25, 0.5, 0.77]) + (name == "acosh")
    check(lambda x: te.compute(x.shape, lambda i: getattr(te, name)(x[i])), x)


@pytest.mark.parametrize("name", ["atan2", "hypot", "logaddexp", "power", "copysign", "fmod", "floormod"])
def test_functions_of_two(name):
    a, b = np.array([1.5, 0.7, 2.0, 0.3]), np.array([1.1, -0.4, 0.3, 2.0])
    if name in ("atan2", "hypot", "logaddexp"):
        a, b = np.r_[a, 1, -1, 0, 2], np.r_[b, 1, 1, 3, 0]
    check(lambda a, b: te.compute(a.shape, lambda i: getattr(te, name)(a[i], b[i])), a, b)


def random_formula(r, tensors):
    """Each index is a random formula, which is kept in range by a guard, a remainder or a clamp."""
    shape = [r.randint(1, 5) for _ in range(r.randint(0, 3))]

    def read(indices):
        x, at, tests = r.choice(tensors), [], []
        for size in x.shape:
            index = sum(
                (r.choice([-2, -1, 1, 1, 1, 2, 3]) * i for i in indices if r.random() < 0.45),
                te.const(r.randint(-1, 2), "int64"),
            )
            index = index // r.choice([2, 3]) if r.random() < 0.2 else index
            kind = r.random()
            tests += [index >= 0, index < size] if kind < 0.6 else []
            at.append(
                index if kind < 0.6 else index % size if kind < 0.9 else te.min(te.max(index, 0), size - 1)
            )
        never = any(te.all(test).same_as(te.const(False)) for test in tests)
        return (
            te.const(0.5, "float64")
            if never
            else te.if_then_else(te.all(*tests), x(*at), 0.5)
            if tests
            else x(*at)
        )

    def element(indices, depth):
        kind = r.choice("++**fsc" if depth > 1 else "r+*fs") if depth > 0 else "r"
        if kind == "s":
            k = te.reduce_axis((0, r.randint(1, 4)))
            return r.choice([te.sum, te.sum, te.sum, te.max, product])(
                element([*indices, k], depth - 1), axis=k
            )
        if kind == "r":
            return read(indices)
        a = element(indices, depth - 1)
        if kind == "f":
            return r.choice([te.sin, te.tanh, te.sigmoid])(a)
        b = element(indices, depth - 1)
        return a + b if kind == "+" else a * b if kind == "*" else te.if_then_else(a > 0.123, a * b, b)

    return te.compute(shape, lambda *i: element(i, r.randint(1, 3)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORKILN_TEST_GRADIENTS", 80))))
def test_random_formulas(seed):
    r = random.Random(seed)

    def function(*inputs):
        tensors = list(inputs)
        for _ in range(r.randint(1, 3)):
            tensors.append(random_formula(r, tensors[-3:]))
        return tensors[-1]

    check(function, *(reals(*(r.randint(1, 6) for _ in range(r.randint(1, 3))), seed=i) for i in range(2)))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("length", [1, 2, 7])
def test_a_recurrent_layer(length, symbolic):
    def layer(x, w, first):
        h = te.placeholder((x.shape[0] + 1, 5), "float64")
        step = te.compute(
            h.shape, lambda t, j: te.tanh(x[t - 1, j] + over(5, lambda k: h[t - 1, k] * w[k, j]))
        )
        return te.scan(te.compute((1, 5), lambda _, j: first[j]), step, h)

    check(layer, reals(length, 5), reals(5, 5, seed=1), reals(5), symbolic=symbolic)


def test_scans_of_several_states_that_look_further_back():
    def function(x, rate):
        a, b = te.placeholder(x.shape, "float64"), te.placeholder(x.shape, "float64")
        next_a = te.compute(x.shape, lambda t: te.sin(a[t - 2]) * b[t - 1] + x[t] * rate[()])
        next_b = te.compute(x.shape, lambda t: a[t - 1] * over(t, lambda k: b[k] * x[k]) / 4)
        return sum(te.scan([x[:2], x[1:3]], [next_a, next_b], [a, b]))

    check(function, reals(8), reals())


def row_of(starts, i, term, reducer=te.sum):
    k = te.reduce_axis((starts[i], starts[i + 1]))
    return reducer(term(k), axis=k)


def ragged(name, reducer, v, x, ids, starts):
    n = starts.shape[0] - 1
    return {
        "vector": lambda: te.compute(
            (n,), lambda i: row_of(starts, i, lambda k: v[k] * x[ids[k], 0], reducer)
        ),
        "matrix": lambda: te.compute(
            (2, n), lambda j, i: row_of(starts, i, lambda k: v[k] * x[ids[k], j] + x[i % 3, j], reducer)
        ),
        "nested": lambda: te.compute(
            (n,),
            lambda i: te.tanh(row_of(starts, i, lambda k: v[k] * over(2, lambda j: x[ids[k], j]), reducer)),
        ),
        "grid": lambda: te.compute(
            (n // 2, 2), lambda i, j: row_of(starts, 2 * i + j, lambda k: v[k] * x[ids[k], j], reducer)
        ),
    }[name]()


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("reducer", [te.sum, te.max, te.min, product], ids=["sum", "max", "min", "product"])
@pytest.mark.parametrize("name", ["vector", "matrix", "nested", "grid"])
def test_rows_whose_bounds_are_data(name, reducer, symbolic):
    def function(*inputs):
        return tk.tanh(ragged(name, reducer, *inputs))

    def slopes(*inputs):
        return te.gradient(tk.sum(function(*inputs)), [inputs[0]])[0]

    # The rows are empty, overlap, and run backwards.
    arrays = reals(9), reals(3, 2), np.arange(9) % 3, np.array([0, 0, 5, 3, 4, 9, 9])
    for f in function, slopes:
        check(f, *arrays, symbolic=symbolic)


@pytest.mark.parametrize("reducer", [te.sum, te.max, product], ids=["sum", "max", "product"])
def test_one_long_row_does_not_pad_the_gradient_of_the_others(reducer):
    n = 200_000  # Padded, the terms would take 160 GB.
    slopes = tk.grad(lambda v, at: tk.sum(te.compute((n,), lambda i: row_of(at, i, lambda k: v[k], reducer))))
    expected = np.ones(2 * n, "f")
    if reducer is te.max:
        expected[n:] = 0  # Of the last row's equal terms, the first takes it.
    assert np.array_equal(slopes(np.ones(2 * n, "f"), np.r_[np.arange(n), 2 * n]).numpy(), expected)
    assert not slopes(np.ones(2 * n, "f"), np.zeros(n + 1, "int64")).numpy().any()


def test_what_a_ragged_row_shares_is_not_scattered():
    def loss(centres, v, at):
        return tk.sum(te.compute((2,), lambda i: row_of(at, i, lambda k: (v[k] - centres[i]) ** 2)))

    arrays = np.float64([1, 2]), np.float64([1, 2, 3, 5]), np.array([0, 3, 4])
    assert tk.grad(loss)(*arrays).tolist() == [-6, -6]
    assert "scatter" not in tk.grad(loss).compile(*arrays).explain()


def test_a_models_recurrent_layer():
    check(
        lambda x, w, r: tk.op("GRU", x, w, r, hidden_size=3)[0],
        reals(4, 2, 5),
        reals(1, 9, 5),
        reals(1, 9, 3),
    )


@pytest.mark.parametrize("reducer", [None, "sum", "prod", "min", "max"])
def test_scatters(reducer):
    ids = np.array([3, 0, 3, 1, 3, 0])
    check(lambda x, ids, v: te.scatter(x, ids, v, reducer), reals(5, 2), ids, reals(6, 2))


@pytest.mark.parametrize("stride", [1, 2])
def test_products_and_convolutions_get_contractions(stride):
    def layers(x, w, v):
        return tk.reshape(tk.conv2d(x, w, stride=stride, padding=1), (32, -1)) @ v

    backward = check(layers, reals(2, 16, 8, 8), reals(16, 16, 3, 3), reals(64 // stride**2, 16))
    assert len(launches(backward, "contraction")) == 5 and "scatter" not in backward.explain()


def test_without_a_head_it_is_the_jacobian():
    x, ids = te.placeholder((2, 3), "float64"), te.const(np.array([1, 1, 0]))
    for y, function in (x * x, lambda a: a * a), (tk.take(x * x, ids, axis=0), lambda a: (a * a)[[1, 1, 0]]):
        a = reals(2, 3)
        columns = [(function(a + e) - function(a - e)) / 2 for e in np.eye(6).reshape(6, 2, 3)]
        assert_close(te.build(x, te.gradient(y, [x]))(a).numpy(), np.stack(columns, -1).reshape(-1, 3, 2, 3))


def test_several_outputs_and_an_input_that_is_computed():
    x = te.placeholder((3,))
    middle, heads = (
        x * 2,
        [te.const(np.float32([1, 10, 100])), te.const(np.float32(5)) * te.const(np.ones((), "f"))],
    )
    by_x, by_middle = te.build(x, te.gradient([middle * x, tk.sum(middle)], [x, middle], heads))(
        np.float32([1, 2, 3])
    )
    assert by_x.tolist() == [14, 90, 1210] and by_middle.tolist() == [6, 25, 305]


def test_kinks_and_zeros():
    def slope(f, x):
        return tk.grad(lambda x: tk.sum(f(x)))(np.float32(x)).tolist()

    assert slope(tk.relu, [-1, 0, 1]) == [0, 0, 1] and slope(tk.abs, [-1, 0, 1]) == [-1, 0, 1]
    assert slope(tk.max, [3, 1, 3]) == [0.5, 0, 0.5] and slope(tk.softplus, [0]) == [0.5]
    assert slope(tk.prod, [2, 0, 3]) == [0, 6, 0] and slope(tk.prod, [2, 0, 0]) == [0, 0, 0]
    assert slope(tk.floor, [1.5]) == [0] and slope(lambda x: x**0, [0]) == [0] and slope(tk.sin, []) == []


def test_grad_follows_its_arguments():
    def f(weights, x, scale=1):
        return tk.sum(weights["w"][0] * x) * weights["b"] * scale

    weights, x = {"w": [np.float32([1, 2])], "b": 3.0}, np.float32([4, 5])
    by_weights, by_x = tk.grad(tk.jit(f), (0, 1))(weights, x, scale=2)
    assert (by_weights["w"][0].tolist(), by_weights["b"].item(), by_x.tolist()) == ([24, 30], 28, [6, 12])
    assert tk.jit(lambda x: tk.grad(lambda a, b: tk.sum(a * b * x))(x, x))(x).tolist() == [16, 25]
    assert tk.jit(lambda y: y + tk.grad(lambda a: tk.sum(a * a))(x))(x).tolist() == [12, 15]
    assert tk.grad(tk.grad(tk.grad(lambda x: x**4)))(2.0).item() == 48
    assert pickle.loads(pickle.dumps(tk.grad(tk.sum)))(x).tolist() == [1, 1]


def test_a_gradient_is_saved_like_any_program(tmp_path):
    def f(x, ids):
        return tk.sum(tk.log2(tk.atan2(x[ids], tk.sort(x)[:3])))

    x, ids = np.abs(reals(5)), np.array([4, 1, 4])
    tk.grad(f).compile(x, ids).save(tmp_path / "g.kiln")
    assert_close(tk.load(tmp_path / "g.kiln")(x, ids).numpy(), tk.grad(f)(x, ids).numpy())


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda x: tk.sum(tk.nextafter(x, 2 * x)), NotImplementedError, "nextafter"),
        (lambda x: tk.op("Det", x), NotImplementedError, "determinant"),
        (
            lambda x: tk.sum(te.while_loop(lambda s: tk.sum(s) < 9, lambda s: 2 * s, x)),
            NotImplementedError,
            "a loop with a condition",
        ),
        (lambda x: x, TypeError, "one real number"),
        (lambda x: (x, x), TypeError, "not a tuple"),
        (tk.argmax, TypeError, "expected floating point"),
    ],
)
def test_what_has_no_gradient_is_named(function, kind, message):
    with raises(kind, message):
        tk.grad(function)(np.ones((2, 2), np.float32))


def test_wrong_arguments_are_named():
    x = te.placeholder((3,), name="x")
    with raises(TypeError, "expected floating point"):
        tk.grad(tk.sum)(np.arange(3))
    with raises(TypeError, "1 positional"):
        tk.grad(tk.sum, 1)(np.ones(3))
    with raises(ValueError, "must end with the shape"):
        te.gradient(x * x, [x], te.placeholder((4,)))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_ties_share_their_gradient_in_any_dtype(dtype):
    x = np.zeros(4, dtype)
    assert tk.grad(lambda x: -tk.log_softmax(x)[3])(x).tolist() == [0.25, 0.25, 0.25, -0.75]
    assert tk.grad(tk.max)(x).tolist() == [0.25] * 4


@pytest.mark.parametrize(
    ("function", "x", "row"),
    [
        (lambda x: tk.log_softmax(x)[0], [0, 0], [-0.25, 0.25]),
        (lambda x: tk.softplus(x)[0], [0, 0], [0.25, 0]),
        (lambda x: tk.logaddexp(x[0], x[1]), [3, 3], [0.25, -0.25]),
        (tk.prod, [2, 0, 3], [0, 3, 0]),
        (tk.prod, [0, 0, 3], [0, 3, 0]),
        (lambda x: x[0] ** x[1], [2, 0], [0, 0.5]),
    ],
)
def test_second_derivatives_at_ties_and_zeros(function, x, row):
    assert tk.grad(lambda x: tk.grad(function)(x)[0])(np.float64(x)).tolist() == pytest.approx(row)


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (tk.relu, [1, 0, 0, 1, 1]),
        (tk.prod, [0, 0, 0, 0, 0]),
        (tk.cumulative_prod, [1, 2, 0, 0, 0]),
        (lambda x: tk.grad(lambda x: tk.grad(tk.prod)(x)[3])(x)[1], [0, 0, 6, 0, 0]),
    ],
)
def test_a_program_has_the_gradient_of_its_function_even_once_saved(function, slopes, tmp_path):
    x = te.placeholder((te.var("n"),), "float64")
    program = te.build([x], [function(x)])
    program.save(tmp_path / "f.kiln")
    for f in function, program, tk.load(tmp_path / "f.kiln"):
        assert tk.grad(lambda x, f=f: tk.sum(f(x)))(np.float64([2, 0, 0, 7, 3])).tolist() == slopes


def test_relu_has_no_slope_at_zero_in_a_scan():
    def last(x):
        state = te.placeholder((3, 2), "float64")
        step = tk.relu(te.compute((3, 2), lambda t, j: state[t - 1, j] + x[j]))
        return tk.sum(te.scan(tk.zeros((1, 2), dtype="float64"), step, state)[2])

    assert tk.grad(last)(np.float64([0, 1])).tolist() == [0, 2]

    def stateless(x):
        return tk.sum(te.scan(tk.zeros(1, dtype="float64"), tk.relu(x), te.placeholder((3,), "float64")))

    assert tk.grad(stateless)(np.float64([1, 0, 1])).tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("factors", [[2, 3, 5, 7], [2, 0, 5, 7], [0, 3, 5, 7], [2, 3, 0, 0], [0, 0, 0, 7]])
def test_the_second_derivative_of_a_scattered_product_at_zeros(factors, dtype):
    n = 1000  # Enough for the scatter to be a kernel.
    x, ids, places = np.ones(2 * n + 2, dtype), np.array([0] * 3 + [1] * (n - 1)), [0, n, n + 1, n + 2]
    x[places] = factors
    slopes = tk.grad(lambda x, ids: tk.real(te.scatter(x[:n], ids, x[n:], "prod"))[0])
    for i in 0, 3:
        row = tk.grad(lambda x, ids, i=i: tk.real(slopes(x, ids))[places[i]])(x, ids).numpy()[places]
        assert_close(row.real, np.float64([(i != j) * np.delete(factors, [i, j]).prod() for j in range(4)]))


def test_celu_is_linear_however_large():
    assert tk.grad(lambda x: tk.sum(tk.op("Celu", x)))(np.float32([1, 100])).tolist() == [1, 1]


def test_each_number_in_an_argument_is_differentiated_or_refused():
    slopes = tk.grad(lambda p: tk.sum(p["w"]) * p["b"])
    for b in 7.0, np.float32(7), np.float64(7):
        assert slopes({"w": np.ones(2), "b": b})["b"].item() == 2
    with pytest.raises(TypeError, match="7 is of type int"):
        slopes({"w": np.ones(2), "b": 7})


def test_a_second_gradient_of_a_guarded_gather_from_an_empty_table():
    m, n = te.var("m"), te.var("n")
    w, v, head, ids = (
        te.placeholder((m,)),
        te.placeholder((m,)),
        te.placeholder((n,)),
        te.placeholder((n,), "int64"),
    )
    y = te.compute((n,), lambda i: te.if_then_else(te.all(ids[i] >= 0, ids[i] < m), te.sin(w[ids[i]]), 0.0))
    program = te.build([w, v, head, ids], te.gradient(te.gradient(y, [w], head)[0], [w, head], v))
    empty = np.zeros(0, "f")
    assert [g.tolist() for g in program(empty, empty, np.ones(2, "f"), np.arange(2))] == [[], [0, 0]]
