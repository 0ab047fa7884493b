"""Graphs whose structure depends on what a run is given."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, model, noise, run
from onnxruntime_oracle import checker
from reports import report, specialises, variants_compiled

import tensorkiln as tk

SUM = "g (float[a, b, c] x, int64[k] axes) => (float[p, q, r] y) { [sum] y = ReduceSum(x, axes) }"


def test_axes_compile_once_for_each_value_and_sizes_never():
    program = tk.compile(model(SUM))
    assert "axes of node 'sum'" in report(program)["deferred_because"]
    assert (program.outputs["y"].dtype, len(program.outputs["y"].shape)) == (tk.float32, 3)
    for shape in [(2, 3, 4), (5, 1, 2)]:
        for axes in [[0], [2], [0, -1], [0]]:
            x = noise(*shape)
            assert_close(run(program, x=x, axes=axes)[0], x.sum(tuple(axes), keepdims=True))
        assert variants_compiled(program) == 3
    with pytest.raises(tk.Error, match="'sum'"):
        run(program, x=x, axes=[3])
    out = np.zeros((5, 1, 1), np.float32)
    program.run({"x": x, "axes": np.array([2])}, out={"y": out})
    assert_close(out, x.sum(2, keepdims=True))


@pytest.mark.parametrize("given_axes", [False, True])
def test_bounds_pads_and_shapes_are_not_structure(given_axes):
    program = tk.compile(
        model(f"""
        g (float[n, m] x, int64[1] start, int64[1] end, int64[1] axes, int64[4] pads, int64[2] shape)
                => (float[p, q] y) {{
            part = Slice(x, start, end{", axes" if given_axes else ""})
            padded = Pad(part, pads)
            y = Reshape(padded, shape)
        }}""")
    )
    for start, end, pad, shape in [(0, 2, 1, [-1, 1]), (1, 9, 0, [3, -1]), (-2, -1, 2, [1, -1])]:
        x = counting(4, 3)
        (y,) = run(program, x=x, start=[start], end=[end], axes=[0], pads=[pad, 0, 0, pad], shape=shape)
        assert_same(y, np.pad(x[start:end], [(pad, 0), (0, pad)]).reshape(shape))
    assert variants_compiled(program) == 1 if given_axes else not specialises(program)


def test_values_that_earlier_nodes_compute_one_from_another():
    program = tk.compile(
        model("""
        g (float[2] votes, int64[2, 2] x) => (int64[] y) {
            first = ArgMax(votes)
            sums = ReduceSum<keepdims = 0>(x, first)
            second = ArgMax(sums)
            y = Unsqueeze(sums, second)
        }""")
    )
    x = np.array([[1, 5], [2, 0]])
    assert_same(run(program, votes=np.float32([1, 0]), x=x)[0], np.array([[3], [5]]))
    assert_same(run(program, votes=np.float32([0, 1]), x=x)[0], np.array([[6, 2]]))


def test_structure_that_depends_on_sizes():
    squeeze = tk.compile(model("g (float[n, m, 1] x) => (float[] y) { y = Squeeze(x) }"))
    for shape in [(2, 3, 1), (1, 3, 1), (4, 5, 1), (1, 1, 1)]:
        assert_same(run(squeeze, x=counting(*shape))[0], counting(*shape).squeeze())
    assert variants_compiled(squeeze) == 3

    reshape = tk.compile(model("g (float[n] x, int64[k] shape) => (float[] y) { y = Reshape(x, shape) }"))
    for shape in [[12], [3, 4], [2, -1], [2, 3, 2]]:
        assert_same(run(reshape, x=counting(12), shape=shape)[0], counting(12).reshape(shape))
    assert variants_compiled(reshape) == 3


def test_an_input_of_unknown_rank():
    program = tk.compile(
        model("g (float[] x, float[n] b) => (float[] y) { y = Add(x, b) }"), dims={"n": (1, 3)}
    )
    for shape in [(), (3,), (2, 3), (5, 1)]:
        assert_same(run(program, x=counting(*shape), b=counting(3))[0], counting(*shape) + counting(3))
    assert variants_compiled(program) == 3
    with pytest.raises(ValueError, match="'n' is 4"):
        run(program, x=counting(4), b=counting(4))


def test_a_default_is_compiled_at_once_and_may_be_overridden():
    source = model(
        """g (float[2, 64] x, int64[1] axes) => (float[] y) { p = MatMul(x, w)  y = ReduceSum(p, axes) }""",
        axes=[1],
        w=(w := noise(64, 128)),
    )
    program, x = tk.compile(source), noise(2, 64)
    assert tuple(program.outputs["y"].shape) == (2, 1)
    assert_close(run(program, x=x)[0], (x @ w).sum(1, keepdims=True), 1e-3)
    assert variants_compiled(program) == 0
    assert_close(run(program, x=x, axes=[0])[0], (x @ w).sum(0, keepdims=True), 1e-3)


def test_a_loops_body_uses_axes_from_outside_or_its_own():
    text = """
        g (int64 m, float[2, 2] x, int64 axis) => (float[2, 2] y) {
            y = Loop(m, "", x) <body = b (int64 i, bool go, float[] v) => (bool more, float[] next) {
                more = Identity(go)
                [step] next = CumSum(v, %s)
            }>
        }"""
    program, x = tk.compile(model(text % "axis")), counting(2, 2)
    for axis in [0, 1]:
        assert_same(run(program, m=2, x=x, axis=axis)[0], x.cumsum(axis).cumsum(axis))
    assert_same(run(model(text % "i"), m=2, x=x, axis=0)[0], x.cumsum(0).cumsum(1))
    cycling = text.replace("[step]", "r = Mod(i, four) a = Sub(r, two) [step]") % "a"
    alternating = model(cycling, two=np.int64(2), four=np.int64(4), m=np.int64(65))
    del alternating.graph.input[0]
    with pytest.raises(tk.Error, match=r"limits the loop to 64 iterations.*'step'"):
        tk.compile(alternating)


def test_the_cache_is_bounded_and_shared_by_threads():
    program = tk.compile(model("g (float[2] x, int64[2] axes) => (float[] y) { y = Unsqueeze(x, axes) }"))
    pairs = [[a, b] for a in range(-3, 3) for b in range(-3, 3) if a % 3 != b % 3]

    def check(axes):
        assert_same(run(program, x=counting(2), axes=axes)[0], np.expand_dims(counting(2), axes))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [axes for axes in pairs for _ in range(3)]))
    assert variants_compiled(program) == len(pairs)

    lengths = tk.compile(
        model("g (float[n] x, int64[k] p) => (int64 c) { s = SplitToSequence(x, p)  c = SequenceLength(s) }")
    )
    for k in [*range(1, 35), 1]:
        assert run(lengths, x=counting(k), p=[1] * k)[0] == k
    assert (variants_compiled(lengths), len(report(lengths)["variants"]["kept"])) == (35, 32)


def test_each_iteration_may_squeeze_differently():
    check = checker(
        """g (float[n, m] x, int64 count) => (float[] total, float[] sums) {
            total, sums = Loop(count, yes, nought) <body = b (int64 i, bool go, float before)
                    => (bool more, float after, float sum) {
                row = Gather(x, i)
                positive = Greater(row, nought)
                places = NonZero(positive)
                squeezed = Squeeze(places)
                chosen = Gather(row, squeezed)
                sum = ReduceSum<keepdims = 0>(chosen)
                after = Add(before, sum)
                more = Less(after, enough)
            }>
        }""",
        yes=np.bool_(True),
        nought=np.float32(0),
        enough=np.float32(150),
    )
    for rows in [3, 100, 400]:
        check(x=noise(rows, 3), count=rows)
    assert not specialises(check.program)


def test_branches_of_different_ranks_may_alternate_in_a_long_loop():
    check = checker(
        """g (float[n, m] x, int64 count) => (float[] y) {
            empty = SequenceEmpty()
            all = Loop(count, yes, empty) <body = b (int64 i, bool go, seq(float[]) before)
                    => (bool more, seq(float[]) after) {
                more = Identity(go)
                odd = Mod(i, two)
                is_odd = Cast<to = 9>(odd)
                v = If(is_odd) <then_branch = t () => (float[] flat) { flat = Reshape(x, any) },
                                else_branch = e () => (float[] same) { same = Identity(x) }>
                weights = Softmax<axis = 0>(v)
                item = Reshape(weights, any)
                after = SequenceInsert(before, item)
            }>
            y = ConcatFromSequence<axis = 0>(all)
        }""",
        yes=np.bool_(True),
        two=np.int64(2),
        any=np.int64([-1]),
    )
    for count in [1, 2, 101]:
        check(x=noise(2, 3), count=count)
