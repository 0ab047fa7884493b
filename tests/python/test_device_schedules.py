"""Each form reaches its device template, and the templates keep the interpreter's meanings at their edges.

Operands are small whole numbers, so sums are exact in any order.
"""

import numpy as np
import pytest
from onnx_text import model
from reports import launches, report, steps, uses
from tensor_support import raises

import tensorkiln as tk
from tensorkiln import te


@pytest.fixture(autouse=True)
def no_stray_accesses(monkeypatch):
    monkeypatch.setenv("TENSORKILN_CHECK_ACCESSES", "1")


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def run(program, *inputs):
    return program(*inputs).to("cpu").numpy()


def test_a_pointwise_kernel_takes_any_length_in_vectors(accelerator):
    x = te.placeholder((te.var("n"),))
    program = te.build([x], [te.compute(x.shape, lambda i: x[i] * 2 + 1)], device=accelerator)
    assert [(use["name"], use["tile"]) for use in launches(program)[0]["templates"]] == [("pointwise", [4])]
    for length in [0, 1, 3, 4, 1023, 1024, 1025, 70001]:
        np.testing.assert_array_equal(run(program, whole(length)), whole(length) * 2 + 1)


def test_a_transpose_goes_through_shared_memory(accelerator):
    m, n = te.var("m"), te.var("n")
    x, y = te.placeholder((2, m, n), "int16"), te.placeholder((2, n, m), "int16")
    program = te.build(
        [x, y], [te.compute(y.shape, lambda b, i, j: x[b, j, i] - y[b, i, j])], device=accelerator
    )
    assert uses(launches(program)[0], "transpose")
    for rows, columns in [(0, 5), (1, 1), (32, 64), (33, 95)]:
        a, b = whole(2, rows, columns, dtype=np.int16), whole(2, columns, rows, dtype=np.int16)
        np.testing.assert_array_equal(run(program, a, b), a.transpose(0, 2, 1) - b)


@pytest.mark.parametrize("declared", ["[37, 300]", "[m, n]"])
def test_softmax_is_one_kernel(declared, accelerator):
    program = tk.compile(
        model(f"g (float{declared} x) => (float y) {{ y = Softmax(x) }}"), device=accelerator
    )
    [kernel] = launches(program)
    assert uses(kernel, "row_subgroups")
    for shape in [(37, 300), *([(3, 1), (700, 7), (2, 20011), (0, 4)] if "m" in declared else [])]:
        powers = np.exp(whole(*shape).astype(np.float64))
        np.testing.assert_allclose(run(program, whole(*shape)), powers / powers.sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_of_symbolic_sizes_suits_any_of_them(axis, accelerator):
    x = te.placeholder((te.var("m"), te.var("n")))
    k = te.reduce_axis((0, x.shape[axis]))
    total = te.compute((x.shape[1 - axis],), lambda i: te.sum(x[i, k] if axis else x[k, i], axis=k))
    program = te.build([x], [total], device=accelerator)
    for shape in [(0, 3), (3, 0), (1, 1), (5000, 3), (3, 100003), (100003, 1), (67, 131)]:
        np.testing.assert_array_equal(run(program, whole(*shape)), whole(*shape).sum(axis))


def test_a_tuple_is_reduced_by_many_workgroups(accelerator):
    length = 300007
    x, k = te.placeholder((length,)), te.reduce_axis((0, length))

    def first_largest(a, b):
        keeps = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return te.if_then_else(keeps, a[0], b[0]), te.if_then_else(keeps, a[1], b[1])

    argmax = te.comm_reducer(first_largest, lambda i, v: (te.const(length, i), te.const(-np.inf, v)))
    where = te.compute((), lambda: argmax((k, x[k]), axis=k)[0])
    program = te.build([x], [where], device=accelerator)
    assert "several threads share" in launches(program)[0]["why_not_fused"]
    for position in [0, 123456, length - 1]:
        values = whole(length)
        values[[position, -1]] = 9
        assert run(program, values) == position


def test_a_long_sum_keeps_its_small_terms_and_a_maximum_its_nan(accelerator):
    program = tk.compile(
        model("g (float[n] x) => (float s, float m) { s = ReduceSum(x) m = ReduceMax(x) }"),
        device=accelerator,
    )
    values = np.full(1 << 24, 0.1, np.float32)
    assert program(values)[0].item() == pytest.approx(values.sum(dtype=np.float64), rel=1e-5)
    values[12345678] = np.nan
    assert np.isnan(program(values)[1].item())


def test_a_product_of_symbolic_sizes_applies_its_consumer(accelerator):
    m, n, depth = te.var("m"), te.var("n"), te.var("depth")
    a, b, k = te.placeholder((m, depth)), te.placeholder((depth, n)), te.reduce_axis((0, depth))
    y = te.compute((m, n), lambda i, j: te.max(te.sum(a[i, k] * b[k, j], axis=k) + 1, 0))
    program = te.build([a, b], [y], device=accelerator)
    [kernel] = launches(program)
    assert uses(kernel, "contraction")
    for rows, terms, columns in [(0, 3, 2), (2, 0, 3), (1, 1, 1), (129, 65, 67), (5, 9001, 3)]:
        x, w = whole(rows, terms), whole(terms, columns)
        np.testing.assert_array_equal(run(program, x, w), np.maximum(x @ w + 1, 0))


def test_a_deep_product_is_shared_among_workgroups(accelerator):
    text = "g (float[5, 20011] x) => (float y) { y = MatMul(x, w) }"
    program = tk.compile(model(text, w=whole(20011, 7)), device=accelerator)
    assert "several threads share" in launches(program)[0]["why_not_fused"]
    assert uses(launches(program)[0], "contraction")
    np.testing.assert_array_equal(run(program, whole(5, 20011)), whole(5, 20011) @ whole(20011, 7))


def test_terms_past_the_depth_or_behind_a_guard_do_not_count(accelerator):
    x, w, k = te.placeholder((40, 13)), te.placeholder((13, 24)), te.reduce_axis((0, 13))
    shortest = te.compute((40, 24), lambda i, j: te.min(x[i, k] + w[k, j], axis=k))
    causal = te.compute((40, 24), lambda i, j: te.sum(te.if_then_else(k <= i, x[i, k] * w[k, j], 0), axis=k))
    program = te.build([x, w], [shortest, causal], device=accelerator)
    assert [uses(kernel, "contraction") for kernel in launches(program)] == [True, True]
    a, b = whole(40, 13) + 9, whole(13, 24) + 9
    b[12] = np.inf
    terms = np.where(np.tri(40, 13, dtype=bool)[..., None], a[..., None] * b, 0)
    for actual, expected in zip(program(a, b), [(a[..., None] + b).min(1), terms.sum(1)], strict=True):
        np.testing.assert_array_equal(actual.to("cpu").numpy(), expected)


def test_a_bad_index_is_reported_from_a_kernel_with_barriers(accelerator):
    text = "g (float[n, 64] table, int64[9] ids) => (float y) { rows = Gather(table, ids) y = Softmax(rows) }"
    program = tk.compile(model(text), device=accelerator)
    assert len(launches(program)) == 1
    for rows, bad in [(5, 5), (5, -6), (5, 1 << 40), (0, 0)]:
        with raises(IndexError, f"index {bad} is out of range"):
            program(whole(rows, 64), np.array([0] * 8 + [bad]))
    np.testing.assert_allclose(run(program, whole(5, 64), np.arange(-4, 5)).sum(1), 1, 1e-6)


def test_hundreds_of_inputs_are_joined(accelerator):
    names = ", ".join(f"x{i}" for i in range(300))
    text = f"g ({names.replace('x', 'float[2] x')}) => (float y) {{ y = Concat<axis = 0>({names}) }}"
    program = tk.compile(model(text), device=accelerator)
    np.testing.assert_array_equal(run(program, *whole(300, 2)), whole(300, 2).ravel())


def test_hundreds_of_choices_nest_in_either_branch(accelerator):
    x = te.placeholder((9,), "int32")

    def clipped(i):
        value = x[i]
        for k in range(300):
            value = te.if_then_else(x[i] != k, value, -k) if k % 20 else te.if_then_else(x[i] == k, -k, value)
        return value

    values = np.array([-1, 0, 1, 20, 150, 280, 299, 300, 999], np.int32)
    program = te.build([x], [te.compute(x.shape, clipped)], device=accelerator)
    np.testing.assert_array_equal(
        run(program, values), np.where((values >= 0) & (values < 300), -values, values)
    )


@pytest.mark.parametrize("accelerator", ["opencl"], indirect=True)
def test_nesting_that_opencl_cannot_compile_is_refused(accelerator):
    x = te.placeholder((9,))

    def nested(i):
        value = x[i]
        for k in range(300):
            value = te.if_then_else(x[i] > k, value * 3, 0)
        return value

    with pytest.raises(tk.Error, match="nested more than 250 deep"):
        te.build([x], [te.compute(x.shape, nested)], device=accelerator)


def test_integers_wrap_and_never_trap(accelerator):
    a, b = te.placeholder((te.var("n"),), "int32"), te.placeholder((te.var("n"),), "int32")
    y = te.compute(
        a.shape, lambda i: te.floordiv(a[i], b[i]) * 7 + te.floormod(a[i], b[i]) * a[i] + (a[i] << b[i])
    )
    edges = np.array([-(2**31), -7, -1, 0, 1, 7, 31, 32, 2**31 - 1], np.int32)
    operands = [x.ravel() for x in np.meshgrid(edges, edges)]
    on_cpu = run(te.build([a, b], [y]), *operands)
    np.testing.assert_array_equal(run(te.build([a, b], [y], device=accelerator), *operands), on_cpu)


def test_explain_says_what_runs_on_the_cpu(accelerator):
    text = "g (float[3, 3] x) => (float y) { d = Det(x) y = Neg(d) }"
    program = tk.compile(model(text), device=accelerator)
    assert report(program)["target"].startswith(f"{accelerator} (")
    assert [(call["name"], call["copies_to_cpu"]) for call in steps(program, "host_call")] == [
        ("determinant", True)
    ]
