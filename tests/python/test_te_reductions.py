"""Reductions and scans in tensor expressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensorkiln import te

rng = np.random.default_rng(1)


def random(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def test_sum_min_and_max():
    a = te.placeholder((3, 5, 6))
    r, s = te.reduce_axis((1, 4), "r"), te.reduce_axis((-2, 3), "s")
    results = te.compute(
        (3,),
        lambda i: (
            te.sum(a[i, r, s + 2], axis=[r, s]),
            te.sum(a[i, r, 0], r, where=a[i, r, 1] > 0, init=10),
            te.max(a[i, r, 0], r) - te.min(a[i, r, s + 2], axis=(s, r)),
            te.max(te.sum(a[i, r, s + 2], axis=s), axis=r, init=0.5),
            te.min(te.max(a[i, 0, 0], 0), a[i, 1, 1], 0.25),
            te.sum(te.min(i, r), axis=r),
        ),
    )
    x = random(3, 5, 6)
    part = x[:, 1:4, :5]
    expected = [
        part.sum((1, 2)),
        10 + (part[..., 0] * (part[..., 1] > 0)).sum(1),
        part[..., 0].max(1) - part.min((1, 2)),
        part.sum(2).max(1, initial=0.5),
        np.minimum(np.clip(x[:, 0, 0], 0, 0.25), x[:, 1, 1]),
        [0, 3, 5],
    ]
    assert_allclose([t.numpy() for t in te.build(a, results)(x)], expected, rtol=1e-5, atol=1e-6)


def test_a_range_that_runs_backwards_is_empty():
    a = te.placeholder(te.var())
    k = te.reduce_axis((2, a.shape[0]))
    program = te.build(a, te.compute((), lambda: (te.sum(a[k], k), te.max(a[k], k))))
    assert [t.item() for t in program(np.float32([5]))] == [0, -np.inf]
    assert [t.item() for t in program(np.float32([5, 5, 1, 2]))] == [3, 2]


def test_bounds_depend_on_an_index():
    n = te.var()
    a = te.placeholder(n)

    def over(low, high):
        k = te.reduce_axis((low, high))
        return te.sum(a[k], axis=k)

    sums = te.compute(n, lambda i: (over(0, i + 1), over(i, n), over(te.max(i - 1, 0), te.min(i + 2, n))))
    program = te.build(a, sums)
    for size in (1, 19):
        x = random(size)
        expected = [x.cumsum(), x[::-1].cumsum()[::-1], np.convolve(x, np.ones(3))[1:-1]]
        assert_allclose([t.numpy() for t in program(x)], expected, atol=1e-5)


def test_bounds_depend_on_data():
    n = te.var()
    starts, values = te.placeholder(n + 1, "int32"), te.placeholder(te.var(), name="values")

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k], axis=k)

    program = te.build([starts, values], te.compute(n, row))
    x = np.float32([1, 2, 3, 4])
    assert program(np.int32([0, 1, 1, 4]), x).tolist() == [1, 0, 9]
    assert program(np.int32([0]), x).tolist() == []
    with pytest.raises(IndexError, match="index 4 is out of range for axis 0 of 'values'"):
        program(np.int32([0, 5]), x)


def test_a_custom_reducer():
    product = te.comm_reducer(lambda x, y: x * y, lambda t: te.const(1, t), name="product")
    a, k = te.placeholder((2, 21), "int64"), te.reduce_axis((0, 21))
    x = rng.integers(1, 4, (2, 21))
    got = te.build(a, te.compute((2,), lambda i: product(a[i, k], axis=k, where=k > 0, init=2)))(x)
    assert_array_equal(got.numpy(), 2 * x[:, 1:].prod(1))


@pytest.mark.parametrize("last", [False, True])
def test_argmax_settles_ties_as_a_loop_would(last):
    def combine(x, y):
        keep = x[1] > y[1] if last else x[1] >= y[1]
        return te.Select(keep, x[0], y[0]), te.if_then_else(keep, x[1], y[1])

    argmax = te.comm_reducer(combine, lambda t0, t1: (te.const(-1, t0), te.min_value(t1)))
    a = te.placeholder((te.var(), te.var()))
    k = te.reduce_axis((0, a.shape[1]))
    program = te.build(a, te.compute(a.shape[0], lambda i: argmax((k.var, a[i, k]), axis=k)))
    x = rng.integers(0, 9, (30, 77)).astype(np.float32)
    index, value = program(x)
    assert_array_equal(index.numpy(), 76 - x[:, ::-1].argmax(1) if last else x.argmax(1))
    assert_array_equal(value.numpy(), x.max(1))
    assert program(x[:1, :0])[0].tolist() == [-1]


def cumulative_sum(m, n):
    x, state = te.placeholder((m, n), name="x"), te.placeholder((m, n))
    init = te.compute((1, n), lambda _, i: x[0, i])
    update = te.compute((m, n), lambda t, i: state[t - 1, i] + x[t, i])
    return te.build(x, te.scan(init, update, state, inputs=[x]))


def test_scan_of_any_length():
    program = cumulative_sum(te.var("m"), te.var("n"))
    # A million steps of a scan that copied its history would never end.
    for shape in [(1, 3), (2, 0), (9, 17), (1_000_000, 1)]:
        x = rng.integers(-3, 4, shape).astype(np.float32)
        assert_array_equal(program(x).numpy(), x.cumsum(0))
    with pytest.raises(IndexError, match="reads 'x' out of range"):
        program(random(0, 3))


@pytest.mark.parametrize("length", [1, 2, 3])
def test_scan_of_a_fixed_length(length):
    x = random(length, 5)
    assert_allclose(cumulative_sum(length, 5)(x).numpy(), x.cumsum(0), rtol=1e-6)


def test_scan_reads_several_rows_back():
    length = te.placeholder((), "int64")
    state = te.placeholder((length,), "int64")
    update = te.compute(state.shape, lambda t: state[t - 1] + state[t - 2])
    program = te.build(length, te.scan(te.compute((2,), lambda t: t), update, state))
    assert program(np.int64(8)).tolist() == [0, 1, 1, 2, 3, 5, 8, 13]
    assert program(np.int64(1)).tolist() == [0]


def test_scan_reads_its_whole_history():
    state = te.placeholder((8,), "int64")

    def catalan(t):
        k = te.reduce_axis((0, t))
        return te.sum(state[k] * state[t - 1 - k], axis=k)

    result = te.scan(te.compute((1,), lambda t: 1), te.compute((8,), catalan), state)
    assert te.build([], result)().tolist() == [1, 1, 2, 5, 14, 42, 132, 429]


def test_scan_with_two_states_and_stages():
    m = te.var("m")
    weights = random(16, 16) / 4
    x, w = te.placeholder((m - 1, 16)), te.const(weights)
    h, total = te.placeholder((m, 16)), te.placeholder((m,))
    k = te.reduce_axis((0, 16))
    mixed = te.compute((m, 16), lambda t, i: te.sum(h[t - 1, k] * w[k, i], axis=k))
    next_h = te.compute((m, 16), lambda t, i: te.tanh(mixed[t, i] + x[t - 1, i]))
    next_total = te.compute((m,), lambda t: total[t - 1] + te.sum(next_h[t, k], axis=k))
    inits = [te.compute((1, 16), lambda t, i: w[0, i]), te.compute((1,), lambda t: 0)]
    program = te.build(x, te.scan(inits, [next_h, next_total], [h, total]))

    data, rows = random(6, 16), [weights[0]]
    for row in data:
        rows.append(np.tanh(rows[-1] @ weights + row))
    got = program(data)
    assert_allclose(got[0].numpy(), rows, atol=1e-5)
    assert_allclose(got[1].numpy(), np.cumsum([0, *np.sum(rows[1:], 1)]), atol=1e-4)


def test_scan_mistakes():
    state, x = te.placeholder((5,), name="state"), te.placeholder((5,), name="x")
    init = te.compute((1,), lambda t: x[0])

    def scan(update):
        return te.build(x, te.scan(init, te.compute((5,), update), state))

    with pytest.raises(IndexError, match="'state' at a row that is not computed yet"):
        scan(lambda t: state[t] + 1)
    with pytest.raises(IndexError, match="reads 'x' out of range"):
        scan(lambda t: state[t - 1] + x[t + 1])
    with pytest.raises(IndexError, match="index -1 is out of range for the rows of 'state' so far"):
        scan(lambda t: state[t - 2])(random(5))
    with pytest.raises(TypeError, match=r"'state' is f32\[5\], its update is f64\[5\]"):
        scan(lambda t: state[t - 1].astype("float64"))
    stage = te.compute((5,), lambda t: state[t - 1] * 2, name="stage")
    with pytest.raises(ValueError, match="another row of 'stage'"):
        scan(lambda t: stage[t - 1])


@pytest.mark.parametrize(
    ("reducer", "in_order", "terms"),
    [
        (te.sum, np.cumsum, [2.0**127, -(2.0**127), -(2.0**127), 2.0**127]),
        (
            te.comm_reducer(lambda a, b: a * b, lambda t: te.const(1, t)),
            np.cumprod,
            [2.0**100, 2.0**-100, 2.0**-100, 2.0**100],
        ),
    ],
)
@pytest.mark.parametrize("backward", [False, True])
def test_running_reductions_leave_the_range_only_where_a_prefix_does(reducer, in_order, terms, backward):
    x = np.array(terms * 25, np.float32)
    given = te.placeholder(x.shape, "float32")
    k = te.reduce_axis((0, len(x)))
    y = te.compute(x.shape, lambda i: reducer(given[k], k, where=k <= (len(x) - 1 - i if backward else i)))
    program = te.build([given], [y])
    assert "running reduction" in program.explain()
    assert_array_equal(program(x).numpy(), in_order(x)[:: -1 if backward else 1])
