"""Sizes, bounds and pads that are symbolic or fed at run time: one compile, many shapes."""

import itertools

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from onnxruntime_oracle import checker
from reports import specialises, variants_compiled

import tensorkiln as tk

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def sliced(x, start, end, step):
    # Unlike Python, ONNX clamps a backward slice's start to the first element.
    # As in ONNX Runtime, the greatest integer is whichever end the step leads to.
    end = None if end == HIGHEST else end
    return x[max(start, -len(x)) if step < 0 else start : end : step]


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (1, -1, 1),
        (-3, HIGHEST, 1),
        (LOWEST, 2**31 - 1, 2),
        (2, 4, HIGHEST),
        (HIGHEST, LOWEST, -1),
        (-2, 0, -3),
        (-9, LOWEST, -1),
        (4, LOWEST, LOWEST),
        (1, 5, -1),
    ],
)
def test_constant_slice_of_any_length(start, end, step):
    text = "g (float[n] x) => (float y) { y = Slice(x, start, end, axis, step) }"
    program = tk.compile(model(text, start=[start], end=[end], axis=[0], step=[step]))
    for n in range(8):
        assert_same(run(program, x=counting(n))[0], sliced(counting(n), start, end, step))


def test_slice_bounds_and_step_fed_at_run_time():
    text = "g (float[n] x, int64[1] a, int64[1] b, int64[1] c) => (float y) { y = Slice(x, a, b, , c) }"
    program = tk.compile(model(text))
    bounds = [LOWEST, -6, -2, 0, 1, 4, HIGHEST]
    for n, a, b, c in itertools.product([0, 1, 5], bounds, bounds, [LOWEST, -2, -1, 1, 3, HIGHEST]):
        assert_same(run(program, x=counting(n), a=[a], b=[b], c=[c])[0], sliced(counting(n), a, b, c))
    with pytest.raises(ValueError, match="Slice: a step is 0"):
        run(program, x=counting(3), a=[0], b=[1], c=[0])


def test_last_n_elements_is_everything_when_n_is_zero():
    text = """g (float[m] x, float[n] like) => (float y) {
        n = Shape(like)
        start = Neg(n)
        y = Slice(x, start, end)
    }"""
    program = tk.compile(model(text, end=[HIGHEST]))
    for n in range(6):
        assert_same(run(program, x=counting(4), like=counting(n))[0], counting(4)[-n:])


def test_either_symbolic_size_may_broadcast():
    text = "g (float[m,2] a, float[n,2] b) => (float y) { s = Add(a, b)\n y = Mul(s, a) }"
    program = tk.compile(model(text))
    for m, n in [(3, 3), (1, 4), (4, 1), (1, 1), (0, 1), (1, 0), (0, 0)]:
        a, b = counting(m, 2), counting(n, 2) * 10
        assert_same(run(program, a=a, b=b)[0], (a + b) * a)
    with pytest.raises(
        ValueError, match=r"do not broadcast: A is f32\[2, 2\], B is f32\[3, 2\] \(node 's'\)"
    ):
        run(program, a=counting(2, 2), b=counting(3, 2))


def test_a_table_sliced_to_the_length_leaves_the_shape_plain():
    text = """g (float[seq] x) => (float y) {
        n = Shape(x)
        positions = Slice(table, zero, n)
        y = Add(x, positions)
    }"""
    program = tk.compile(model(text, table=counting(6), zero=[0]))
    assert program.outputs["y"].shape == ("seq",)
    for n in [0, 1, 6]:
        assert_same(run(program, x=counting(n))[0], counting(n) * 2)
    with pytest.raises(ValueError, match=r"A is f32\[7\], B is f32\[6\]"):
        run(program, x=counting(7))


@pytest.mark.parametrize("dtype", [6, 1, 11], ids=["int32", "float32", "float64"])
def test_sizes_computed_in_other_types_stay_symbolic(dtype):
    text = f"""g (float[n] x) => (float y) {{
        size = Shape(x)
        n = Cast<to = {dtype}>(size)
        factor = CastLike(three, n)
        tripled = Mul(n, factor)
        shape = Cast<to = 7>(tripled)
        y = ConstantOfShape(shape)
    }}"""
    program = tk.compile(model(text, three=3))
    assert program.outputs["y"].shape == ("3*n",)
    assert_same(run(program, x=counting(5))[0], np.zeros(15, np.float32))


def test_reshape_copies_zeros_and_infers_one_size():
    text = "g (float[a,b,6] x) => (float y) { y = Reshape(x, shape) }"
    program = tk.compile(model(text, shape=[0, -1, 4]))
    assert_same(run(program, x=counting(3, 4, 6))[0], counting(3, 6, 4))
    assert_same(run(program, x=counting(3, 0, 6))[0], counting(3, 0, 4))
    with pytest.raises(ValueError, match=r"number of elements differs: data is f32\[3, 3, 6\]"):
        run(program, x=counting(3, 3, 6))


def test_allowzero_makes_a_zero_literal():
    text = "g (float[4,0] x) => (float y) { y = Reshape<allowzero = 1>(x, shape) }"
    assert_same(run(model(text, shape=[0, 9]), x=counting(4, 0))[0], counting(0, 9))


def test_a_size_computed_for_reshape_may_be_zero_or_minus_one():
    check = checker(
        """
        g (float[a, b] x, float[n] w) => (float[p, q] y) {
            n = Shape(w)  first = Sub(n, two)  shape = Concat<axis = 0>(first, four)
            r = Reshape(x, shape)  y = Softmax(r)
        }""",
        two=[2],
        four=[4],
    )
    check(x=noise(2, 6), w=noise(5))
    assert not specialises(check.program)
    check(x=noise(5, 4), w=noise(2))
    check(x=noise(2, 6), w=noise(1))
    check(x=noise(0, 6), w=noise(2))
    assert variants_compiled(check.program) == 1
    for length in [0, 2, 3]:
        with pytest.raises(ValueError, match="Reshape"):
            run(check.program, x=noise(2, 6), w=noise(length))


@pytest.mark.parametrize("operands", ["x, tail", "tail, x"])
def test_a_size_of_zero_broadcasts_against_one(operands):
    nodes = f"z = Neg(x)  tail = Slice(x, one, end)  y = Sub({operands})"
    check = checker(f"g (float[n] x) => (float[m] z, float[k] y) {{ {nodes} }}", one=[1], end=[2**62])
    for length in [2, 1, 0, 1]:
        check(x=noise(length))
    with pytest.raises(ValueError, match="broadcast"):
        run(check.program, x=noise(3))

    room = np.zeros(1, np.float32)
    assert check.program.run({"x": f32([3])}, out={"z": room})["y"].shape == (0,)
    assert room == -3


@pytest.mark.parametrize(("bounds", "length"), [((0, 0.3, 0.1), 4), ((0.3, 0, -0.1), 4), ((0, 1, 0.1), 10)])
def test_a_float_range_counts_from_the_exact_quotient(bounds, length):
    values = dict(zip("abc", map(np.float32, bounds), strict=True))
    fed = model("g (float a, float b, float c) => (float[n] y) { y = Range(a, b, c) }")
    stored = model("g () => (float[n] y) { y = Range(a, b, c) }", **values)
    for result in [run(fed, **values)[0], run(stored)[0]]:
        assert_close(result, bounds[0] + bounds[2] * np.arange(length))


def test_reshape_target_fed_at_run_time():
    program = tk.compile(model("g (float[n,6] x, int64[3] shape) => (float y) { y = Reshape(x, shape) }"))
    for shape, expected in [([2, 3, 4], (2, 3, 4)), ([0, -1, 2], (4, 3, 2)), ([-1, 0, 1], (4, 6, 1))]:
        assert_same(run(program, x=counting(4, 6), shape=shape)[0], counting(*expected))
    for shape in [[5, 5, 1], [-2, -12, 1], [-1, 5, 1], [2**40, 2**40, 2**40]]:
        with pytest.raises(tk.Error):
            run(program, x=counting(4, 6), shape=shape)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_fed_at_run_time(mode):
    text = f'g (float[n] x, int64[2] pads) => (float y) {{ y = Pad<mode = "{mode}">(x, pads) }}'
    program = tk.compile(model(text))
    for n, before, after in itertools.product([3, 5], [-1, 0, 2, 9], [-1, 0, 1, 6]):
        x = counting(n) + 1
        cropped = x[max(-before, 0) : n - max(-after, 0)]
        expected = np.pad(cropped, (max(before, 0), max(after, 0)), mode)
        assert_same(run(program, x=x, pads=[before, after])[0], expected)
    with pytest.raises(ValueError, match="pads removes more than the whole axis"):
        run(program, x=counting(3), pads=[-2, -2])


def test_range_fed_at_run_time():
    program = tk.compile(model("g (int64 a, int64 b, int64 c) => (int64 y) { y = Range(a, b, c) }"))
    for a, b, c in [(0, 5, 1), (7, -3, -4), (2, 2, 1), (5, 0, 2), (-5, 6, 5)]:
        assert_same(run(program, a=a, b=b, c=c)[0], np.arange(a, b, c))
    with pytest.raises(ValueError, match="delta is 0"):
        run(program, a=0, b=1, c=0)


def test_a_cache_may_start_empty():
    text = "g (float[2,past] old, float[2,now] new) => (float y) { y = Concat<axis = 1>(old, new) }"
    program = tk.compile(model(text))
    for past, now in [(0, 3), (3, 1), (2, 0)]:
        old, new = noise(2, past), counting(2, now)
        assert_same(run(program, old=old, new=new)[0], np.hstack([old, new]))


@pytest.mark.parametrize("attributes", ["exclusive = 0", "exclusive = 1", "reverse = 1"])
def test_cumulative_sum_across_blocks(attributes):
    program = tk.compile(
        model(f"g (int64[n,2] x) => (int64 y) {{ y = CumSum<{attributes}>(x, axis) }}", axis=0)
    )
    for n in [0, 1, 64, 65, 4200]:
        x = np.random.default_rng(n).integers(-9, 9, (n, 2))
        expected = x[::-1].cumsum(0)[::-1] if "reverse" in attributes else x.cumsum(0)
        assert_same(run(program, x=x)[0], expected - x if attributes == "exclusive = 1" else expected)


def test_inner_dimensions_are_checked_when_run():
    program = tk.compile(model("g (float[2,m] a, float[n,3] b) => (float y) { [fc1] y = MatMul(a, b) }"))
    assert_close(run(program, a=noise(2, 4), b=noise(4, 3))[0], noise(2, 4) @ noise(4, 3))
    message = r"MatMul: inner dimensions differ: A is f32\[2, 4\], B is f32\[5, 3\] \(node 'fc1'\)"
    with pytest.raises(ValueError, match=message):
        run(program, a=noise(2, 4), b=noise(5, 3))


def test_an_image_smaller_than_the_kernel_is_refused():
    program = tk.compile(model("g (float[1,1,n] x) => (float y) { y = Conv(x, w) }", w=counting(1, 1, 3)))
    with pytest.raises(ValueError, match="the kernel is larger than the padded input"):
        run(program, x=counting(1, 1, 2))


def test_if_takes_the_branch_that_fixed_sizes_decide():
    source = model(
        """g (float[n] x) => (float y) {
            n = Size(x)
            single = Equal(n, one)
            y = If(single) <then_branch = a () => (float t) { t = Neg(later) },
                            else_branch = b () => (float e) { e = Identity(x) }>
            later = Exp(x)
        }""",
        one=1,
    )
    assert_same(run(tk.compile(source, dims={"n": 1}), x=counting(1))[0], np.float32([-1]))
    assert_same(run(tk.compile(source, dims={"n": (2, 9)}), x=counting(3))[0], counting(3))
    assert_same(run(source, x=counting(1))[0], np.float32([-1]))


def test_inputs_that_share_a_dimension_name_may_differ_where_the_model_allows_it():
    text = """g (float[n, n] a, float[n, 3] b) => (float[n, 3] product, float[n, 3] joined) {
        product = MatMul(a, b)
        joined = Concat<axis = 0>(product, b)
    }"""
    program = tk.compile(model(text), dims={"n": (1, 8)})
    for rows, depth in [(2, 2), (5, 2), (1, 7), (3, 3)]:
        a, b = counting(rows, depth), counting(depth, 3)
        assert_same(run(program, a=a, b=b)[1], np.concatenate([a @ b, b]))
    assert program.inputs["a"].shape == ("n", "n")
    with pytest.raises(ValueError, match=r"since input 'a' has n = 2; .*inner dimensions differ"):
        run(program, a=counting(2, 2), b=counting(4, 3))
    with pytest.raises(ValueError, match="compiled for 1 to 8"):
        run(program, a=counting(2, 9), b=counting(9, 3))


@pytest.mark.parametrize(
    "nodes", ["y = ConstantOfShape(sizes)", "parts = SplitToSequence(x, sizes) y = SequenceLength(parts)"]
)
def test_a_very_long_list_of_sizes_from_data_is_refused(nodes):
    with pytest.raises(NotImplementedError, match="more than 600 elements"):
        tk.compile(model(f"g (float[n] x, int64[60000] sizes) => (float[m] y) {{ {nodes} }}"))
