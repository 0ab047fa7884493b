"""Corners of the operators' meanings that runtimes tend to get wrong. The standard gives each value."""

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run

import tensorkiln as tk

NAN, INF = np.nan, np.inf


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def test_integer_division_truncates_and_the_remainders_differ_in_sign():
    text = """g (int64[n] a, int64[n] b) => (int64 quotient, int64 floored, int64 truncated, int64 halved) {
        quotient = Div(a, b)
        floored = Mod(a, b)
        truncated = Mod<fmod = 1>(a, b)
        halved = Div(a, two)
    }"""
    results = run(model(text, two=2), a=[-7, 7, -(2**53) - 1, -(2**63), 4], b=[2, -3, 4, -1, 5])
    assert [values.tolist() for values in results] == [
        [-3, -2, -(2**51), -(2**63), 0],
        [1, -2, 3, 0, 4],
        [-1, 1, -1, 0, 4],
        [-3, 3, -(2**52), -(2**62), 2],
    ]


def test_integer_powers_are_exact():
    text = "g (int64[4] a, int64[4] b) => (int64 y) { y = Pow(a, b) }"
    assert run(model(text), a=[3, -1, 5, 0], b=[39, -3, -1, 0])[0].tolist() == [3**39, -1, 0, 1]


@pytest.mark.parametrize(
    "node",
    [
        "Relu(x)",
        "LeakyRelu(x)",
        "Elu(x)",
        "HardSigmoid(x)",
        "Softplus(x)",
        "Sign(x)",
        "Clip(x, zero, one)",
        "Min(zero, x)",
        "Max(x, one)",
    ],
)
def test_nan_passes_through(node):
    x = noise(43)
    x[[1, 16, 42]] = NAN
    (y,) = run(model(f"g (float[43] x) => (float y) {{ y = {node} }}", zero=f32(0), one=f32(1)), x=x)
    assert_same(np.isnan(y), np.isnan(x))


def test_nan_is_the_extreme_of_a_reduction():
    text = """g (float[2,19] x) => (float high, int64 at, int64 last) {
        high = ReduceMax<keepdims = 0>(x, axes)
        at = ArgMin<axis = 1, keepdims = 0>(x)
        last = ArgMax<axis = 1, keepdims = 0, select_last_index = 1>(x)
    }"""
    x = np.full((2, 19), -INF, np.float32)
    x[0, 11] = NAN
    high, at, last = run(model(text, axes=[1]), x=x)
    assert_same(high, f32([NAN, -INF]))
    assert (at.tolist(), last.tolist()) == ([11, 0], [11, 18])


def test_large_arguments_do_not_overflow():
    text = """g (float[3] x) => (float plus, float total, float soft) {
        plus = Softplus(x)
        total = ReduceLogSumExp<keepdims = 0>(x)
        soft = LogSoftmax(x)
    }"""
    plus, total, soft = run(model(text), x=f32([-500, 200, 900]))
    assert (plus.tolist(), total.tolist(), soft.tolist()) == ([0, 200, 900], 900, [-1400, -700, 0])


def test_softmax_of_a_fully_masked_row_is_nan():
    (y,) = run(model("g (float[2,2] x) => (float y) { y = Softmax(x) }"), x=f32([[-INF, -INF], [-INF, 3]]))
    assert_same(y, f32([[NAN, NAN], [0, 1]]))


def test_softmax_changed_its_meaning_in_opset_13():
    text, x = "g (float[2,3,4] x) => (float y) { y = Softmax<axis = 1>(x) }", noise(2, 3, 4)
    assert_close(run(model(text, opset=12), x=x)[0], softmax(x, (1, 2)))
    assert_close(run(model(text, opset=13), x=x)[0], softmax(x, 1))


def test_opset_6_broadcasts_from_an_axis():
    text = """g (float[2,3,3] x) => (float shifted, float leaky) {
        shifted = Sub<broadcast = 1, axis = 1>(x, each)
        leaky = PRelu(shifted, each)
    }"""
    x, each = noise(2, 3, 3), f32([[1], [2], [4]])
    shifted, leaky = run(model(text, opset=6, each=each.ravel()), x=x)
    assert_same(shifted, x - each)
    assert_same(leaky, np.where(shifted < 0, shifted * each, shifted))


@pytest.mark.parametrize("node", ["LayerNormalization(x, ones)", "InstanceNormalization(x, one, zero)"])
def test_variance_survives_a_large_mean(node):
    text = f"g (float[1,1,32] x) => (float y) {{ y = {node} }}"
    signs = np.resize(f32([1, -1]), (1, 1, 32))
    source = model(text, ones=np.ones(32, np.float32), one=f32([1]), zero=f32([0]))
    assert_close(run(source, x=signs * 2 + 20000)[0], signs)


def test_half_precision_is_summed_in_single():
    text = "g (float16[4096] x) => (float16 mean, float16 dot) { mean = ReduceMean(x)\n dot = MatMul(x, w) }"
    mean, dot = run(model(text, w=np.full(4096, 2**-6, np.float16)), x=np.full(4096, 64, np.float16))
    assert (mean.tolist(), dot.tolist()) == ([64], 4096)


def test_every_cast_in_a_chain_counts():
    text = """g (float[3] x) => (float whole, float rounded) {
        small = Cast<to = 3>(x)
        whole = Cast<to = 1>(small)
        half = Cast<to = 16>(x)
        rounded = Cast<to = 1>(half)
    }"""
    whole, rounded = run(model(text), x=f32([-2.9, 100.25, 0.5]))
    assert (whole.tolist(), rounded.tolist()) == ([-2, 100, 0], [-2.90625, 100, 0.5])


def test_padding_is_not_a_candidate_for_the_maximum():
    text = "g (int8[1,1,3] x) => (int8 y) { y = MaxPool<kernel_shape = [2], pads = [1, 1]>(x) }"
    assert run(model(text), x=np.int8([[[-9, -128, -4]]]))[0].tolist() == [[[-9, -9, -4, -4]]]


def test_average_counts_padding_but_not_the_overhang():
    text = """g (float[1,1,4] x) => (float y) {
        y = AveragePool<kernel_shape = [4], strides = [3], pads = [1, 1],
                        ceil_mode = 1, count_include_pad = 1>(x)
    }"""
    # The windows are (0 4 8 12) and (12 18 0).
    assert run(model(text), x=f32([[[4, 8, 12, 18]]]))[0].tolist() == [[[6, 10]]]


def test_indices_count_from_the_end_and_are_checked():
    program = tk.compile(model("g (float[4] x, int32[n] at) => (float y) { [lookup] y = Gather(x, at) }"))
    assert run(program, x=counting(4), at=np.int32([-4, 3, -1]))[0].tolist() == [0, 3, 3]
    for index in [4, -5]:
        with pytest.raises(IndexError, match="node 'lookup'"):
            run(program, x=counting(4), at=np.int32([0, index]))
    with pytest.raises(IndexError, match=r"the index 4 is out of range for axis 0: data is f32\[4\]"):
        tk.compile(model("g (float[4] x) => (float y) { y = Gather(x, at) }", at=4))


def test_a_value_may_be_an_output_and_be_read_again():
    text = """g (float[1,2,5] x) => (float y, float convolved, float x, float same, float w) {
        convolved = Conv(x, w)
        normal = BatchNormalization<epsilon = 0.0>(convolved, scale, shift, shift, scale)
        positive = Relu(normal)
        y = Sub(positive, convolved)
        same = Identity(y)
    }"""
    x, w = noise(1, 2, 5), noise(1, 2, 1, seed=1)
    y, convolved, x_again, same, w_again = run(model(text, w=w, scale=f32([4]), shift=f32([1])), x=x)
    assert_close(convolved, (x * w).sum(1, keepdims=True))
    assert_close(y, np.maximum(convolved * 2 - 1, 0) - convolved)
    for actual, expected in [(x_again, x), (same, y), (w_again, w)]:
        assert_same(actual, expected)


def test_an_initializer_that_is_an_input_is_a_default_from_ir_version_4():
    text = "g (float[2] x, float[2] w) => (float y) { y = Mul(x, w) }"
    program = tk.compile(model(text, w=f32([2, 3])))
    assert run(program, x=f32([1, 1]))[0].tolist() == [2, 3]
    assert run(program, x=f32([1, 1]), w=f32([5, 7]))[0].tolist() == [5, 7]
    assert list(tk.compile(model(text, opset=8, ir_version=3, w=f32([2, 3]))).inputs) == ["x"]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,kl->jk", [(3, 3, 2), (4, 5)]),
        ("bA,b", [(3, 2), (1,)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{k}": noise(*shape, seed=k) for k, shape in enumerate(shapes)}
    ports = ", ".join(f"float{list(value.shape)} {name}" for name, value in inputs.items())
    text = f'g ({ports}) => (float y) {{ y = Einsum<equation = "{equation}">({", ".join(inputs)}) }}'
    assert_close(run(model(text), **inputs)[0], np.einsum(equation, *inputs.values()))


def test_a_recurrent_layer_stops_at_the_end_of_each_sequence():
    text = """g (float[3,2,1] x, int32[2] lengths) => (float y, float last) {
        y, last = RNN<hidden_size = 1, direction = "bidirectional",
                      activations = ["Relu", "Relu"]>(x, w, w, , lengths)
    }"""
    y, last = run(
        model(text, w=np.ones((2, 1, 1), np.float32)), x=counting(3, 2, 1), lengths=np.int32([3, 2])
    )
    # With weights of 1 the state is a running sum: of 0 2 4, and of 1 3.
    assert y[..., 0].tolist() == [[[0, 1], [6, 4]], [[2, 4], [6, 3]], [[6, 0], [4, 0]]]
    assert last[..., 0].tolist() == [[6, 4], [6, 4]]


def test_local_functions_take_attributes_and_optional_inputs():
    text = """g (float[3] x) => (float a, float b) {
        a = local.outer<slope = 0.25>(x)
        b = local.leak(x, top)
    }
    <domain: "local", opset_import: ["" : 19, "local" : 1]>
    outer <slope> (x) => (a) { a = local.leak<alpha: float = @slope>(x) }
    <domain: "local", opset_import: ["" : 19]>
    leak <alpha: float = 0.5> (x, top) => (b) {
        a = LeakyRelu<alpha: float = @alpha>(x)
        b = Clip(a, , top)
    }"""
    a, b = run(model(text, top=f32(2)), x=f32([-8, 1, 3]))
    assert (a.tolist(), b.tolist()) == ([-2, 1, 3], [-4, 1, 2])


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "float16"), (np.float32, "float")])
def test_the_log_of_a_sum_of_exponentials_keeps_its_small_terms(dtype, name, keepdims):
    nodes = f"e = Exp(x)  s = ReduceSum<keepdims = {keepdims}>(e, one)  y = Log(s)"
    rows = [[0, -8.5, -9], [0, 0, -1], [-3, -4, -5], [0, 2, 1], [-np.inf] * 3, [0, np.nan, 0], [0, 99, 0]]
    x = np.array(rows, dtype)
    y = run(model(f"g ({name}[n, 3] x) => ({name} y) {{ {nodes} }}", one=[1]), x=x)[0].ravel()
    expected = [*np.log(np.exp(np.float64(rows[:4])).sum(1)), -np.inf, np.nan, np.inf]
    np.testing.assert_allclose(y, expected, rtol=3 * np.finfo(dtype).eps)


def test_a_cast_between_a_sum_and_its_log_still_rounds():
    nodes = "e = Exp(x)  s = ReduceSum(e)  h = Cast<to = 10>(s)  y = Log(h)"
    assert run(model(f"g (float[2] x) => (float16 y) {{ {nodes} }}"), x=np.float32([0, -9]))[0] == 0
