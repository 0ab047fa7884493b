"""Kinds of fault that runtimes are known for, each tried on every operator that could have it."""

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run

import tensorkiln as tk

NAN, INF = np.nan, np.inf


def one(node, x, opset=19, outputs="y", **constants):
    """The last output of one node, whose input `x` has symbolic sizes."""
    dtype = {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
    sizes = ",".join(f"s{k}" for k in range(x.ndim))
    text = f"g ({dtype}[{sizes}] x) => (float y) {{ {outputs} = {node} }}"
    return run(model(text, opset, **constants), x=x)[0]


@pytest.mark.parametrize(
    "node",
    [
        "Celu(x)",
        "Selu(x)",
        "Gelu(x)",
        "Mish(x)",
        "Swish(x)",
        "HardSwish(x)",
        "Softsign(x)",
        "PRelu(x, c)",
        "Tanh(x)",
        "Sigmoid(x)",
        "Erf(x)",
        "Round(x)",
        "Mod<fmod = 1>(x, c)",
        "Mul(x, zero)",
        "Sub(x, x)",
        "Mean(c, x, c)",
        "MaxPool<kernel_shape = [1]>(x)",
        "ReduceMin(x, first)",
        "ReduceLogSumExp(x, first)",
        "Conv(x, zero)",
        "MatMul(zero, x)",
    ],
)
def test_a_nan_reaches_the_output_from_any_lane(node):
    constants = {"c": f32([0.5]), "zero": f32([[[0]]]), "first": [0]}
    x = noise(1, 1, 35)
    x[..., ::17] = NAN
    assert_same(np.isnan(one(node, x, 24, **constants)).ravel(), np.isnan(x).ravel())


@pytest.mark.parametrize(
    "node", ["GlobalMaxPool(x)", "MaxPool<kernel_shape = [21]>(x)", "ReduceMax(x, last)"]
)
def test_a_nan_wins_a_maximum_from_any_position(node):
    assert np.isnan(one(node, np.where(np.eye(21), NAN, 1).astype(np.float32)[None], last=[2])).all()


BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("ReduceSum(x)", [1]),
        ("ReduceMax(x)", [BIG]),
        ("ArgMin(x)", [1]),
        ("CumSum(x, axis)", [BIG, 1]),
        ("Abs(x)", [BIG, BIG - 1]),
        ("Clip(x, low)", [BIG, 2 - BIG]),
        ("Mod(x, eight)", [1, 0]),
        ("Div(x, eight)", [2**50, -(2**50)]),
        ('Einsum<equation = "i->">(x)', 1),
        ("MatMul(x, ones)", 1),
        ("Pad(x, pads, low)", [BIG, 1 - BIG, 2 - BIG]),
    ],
)
def test_integers_never_pass_through_floats(node, expected):
    constants = {"axis": 0, "low": 2 - BIG, "eight": 8, "ones": [1, 1], "pads": [0, 1]}
    assert one(node, np.int64([BIG, 1 - BIG]), **constants).tolist() == expected


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("divisor", [4, -4, 3])
def test_division_by_a_constant_keeps_its_rounding(dtype, divisor):
    x = np.arange(-19, 20, dtype=dtype)
    assert_same(one("Div(x, d)", x, d=dtype(divisor)), np.trunc(x / divisor).astype(dtype))
    assert_same(one("Mod(x, d)", x, d=dtype(divisor)), x % divisor)


def test_arithmetic_on_sizes_rounds_as_that_on_data():
    text = """g (float[n] x) => (int64 quotient, int64 rest) {
        size = Shape(x)
        below = Sub(size, ten)
        quotient = Div(below, four)
        rest = Mod(below, four)
    }"""
    assert [y.item() for y in run(model(text, ten=10, four=4), x=counting(3))] == [-1, 1]


@pytest.mark.parametrize(
    "node",
    [
        "GroupNormalization<num_groups = 1>(x, one, zero)",
        "MeanVarianceNormalization<axes = [2]>(x)",
        "BatchNormalization<training_mode = 1>(x, one, zero, zero, one)",
        "BatchNormalization<epsilon = 0.0>(x, one, zero, mean, variance)",
    ],
)
def test_a_large_mean_is_taken_out_first(node):
    signs = np.resize(f32([1, -1]), (1, 1, 48))
    constants = {"one": f32([1]), "zero": f32([0]), "mean": f32([70001]), "variance": f32([9])}
    assert_close(one(node, signs * 3 + 70001, 21, **constants), signs)


@pytest.mark.parametrize(("mode", "before"), [("SAME_UPPER", 1), ("SAME_LOWER", 2)])
@pytest.mark.parametrize(
    ("node", "fill", "combine"),
    [
        ("Conv<{}>(x, w)", 0, np.add),
        ("MaxPool<{}>(x)", -INF, np.maximum),
        ("LpPool<p = 1, {}>(x)", 0, np.add),
        ("AveragePool<count_include_pad = 1, {}>(x)", 0, lambda a, b: (a + b) / 2),
    ],
)
def test_same_padding_is_sized_by_the_dilated_kernel(mode, before, node, fill, combine):
    x = counting(1, 1, 7) ** 2 + 1
    padded = np.pad(x, [(0, 0), (0, 0), (before, 3 - before)], constant_values=fill)
    attributes = f'auto_pad = "{mode}", dilations = [3], kernel_shape = [2]'
    assert_same(one(node.format(attributes), x, w=f32([[[1, 1]]])), combine(padded[..., :7], padded[..., 3:]))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_no_window_starts_in_the_padding_at_the_end(operator):
    node = f"{operator}<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)"
    assert one(node, f32([[[3, 0, 0]]])).tolist() == [[[3, 0]]]


@pytest.mark.parametrize(
    ("transform", "rounding", "cells"),
    [
        ("half_pixel", "floor", [0, 0, 0, 1, 1, 2, 2, 3]),
        ("half_pixel", "ceil", [0, 1, 1, 2, 2, 3, 3, 3]),
        ("half_pixel", "round_prefer_ceil", [0, 0, 1, 1, 2, 2, 3, 3]),
        ("asymmetric", "round_prefer_floor", [0, 0, 1, 1, 2, 2, 3, 3]),
        ("asymmetric", "round_prefer_ceil", [0, 1, 1, 2, 2, 3, 3, 3]),
        ("align_corners", "floor", [0, 0, 0, 1, 1, 2, 2, 3]),
    ],
)
def test_doubling_is_not_always_repeating(transform, rounding, cells):
    node = f'Resize<coordinate_transformation_mode = "{transform}", nearest_mode = "{rounding}">'
    assert one(f"{node}(x, , scales)", counting(4), scales=f32([2])).tolist() == cells
    assert one(f"{node}(x, , , sizes)", counting(4), sizes=[8]).tolist() == cells


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("GatherElements(table, x)", [30, 10]),
        ("ScatterElements(table, x, new)", [2, 20, 1]),
        ("OneHot(x, depth, new)", [[1, 1, 2], [2, 1, 1]]),
    ],
)
def test_a_negative_index_that_is_data_counts_from_the_end(node, expected):
    assert (
        one(node, np.int64([-1, -3]), table=f32([10, 20, 30]), new=f32([1, 2]), depth=3).tolist() == expected
    )


def test_each_of_two_reshapes_reads_its_own_zeros():
    text = """g (float[a,b,c] x) => (float y, float table) {
        flat = Reshape(x, first)
        y = Reshape(flat, second)
        table = Reshape(w, first)
    }"""
    y, table = run(model(text, first=[-1, 0], second=[0, 1, -1], w=counting(4, 3, 2)), x=counting(2, 3, 4))
    assert_same(y, counting(8, 1, 3))
    assert_same(table, counting(8, 3))


@pytest.mark.parametrize(
    ("node", "formula"),
    [
        ("Conv(x, w)", lambda x, w: np.einsum("nck,oc->nok", x, w[..., 0])),
        ("MatMul(x, w)", np.matmul),
        ("BatchNormalization<epsilon = 0.0>(x, one, w, one, one)", lambda x, w: x - 1 + w[:, None]),
    ],
)
def test_a_default_is_not_folded_into_its_reader(node, formula):
    shape = {"C": [3, 3, 1], "M": [3, 3], "B": [3]}[node[0]]
    x, default, fed = noise(1, 3, 3), noise(*shape, seed=1), noise(*shape, seed=2)
    text = f"g (float[1,3,3] x, float{shape} w) => (float y) {{ y = {node} }}"
    program = tk.compile(model(text, w=default, one=f32([1, 1, 1])))
    assert_close(run(program, x=x, w=fed)[0], formula(x, fed))
    assert_close(run(program, x=x)[0], formula(x, default))


def test_attention_written_out_keeps_the_nan_that_the_model_replaces():
    text = """g (float[n,8] q, float[8,n] k, float[n,8] v, float[n,n] mask) => (float y, float raw) {
        scores = MatMul(q, k)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        bad = IsNaN(weights)
        safe = Where(bad, zero, weights)
        y = MatMul(safe, v)
        raw = MatMul(weights, v)
    }"""
    mask, v = np.where(np.eye(20, k=-1), 0, -INF).astype(np.float32), noise(20, 8)
    for outputs, first_row in (["y"], 0), (["raw"], NAN):
        program = tk.compile(model(text, zero=f32(0)), outputs=outputs)
        (y,) = run(program, q=noise(20, 8), k=noise(8, 20), v=v, mask=mask)
        assert_close(y, np.vstack([np.full(8, first_row), v[:-1]]))


def test_squeeze_without_axes_follows_the_sizes_of_each_run():
    program = tk.compile(model("g (float[n,1,3] x) => (float y) { y = Squeeze(x) }"))
    assert [run(program, x=counting(n, 1, 3))[0].shape for n in (2, 1, 5)] == [(2, 3), (3,), (5, 3)]


@pytest.mark.parametrize("spatial", [0, 1])
def test_batch_normalization_trained_when_asked_for_statistics_before_opset_14(spatial):
    text = f"""g (float[5,2,3] x) => (float y, float mean, float variance, float m, float v) {{
        y, mean, variance, m, v = BatchNormalization<momentum = 0.75, spatial = {spatial}>(
            x, one, one, one, one)
    }}"""
    x, axes = noise(5, 2, 3), (0, 2) if spatial else 0
    y, mean, variance, m, v = run(model(text, 7, one=np.ones_like(x.mean(axes))), x=x)
    assert_close(y, (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5) + 1)
    assert_close(np.array([m, v]), [x.mean(axes), 1 / np.sqrt(x.var(axes) + 1e-5)])
    assert_close(np.array([mean, variance]), [0.75 + m / 4, 0.75 + x.var(axes) / 4])


@pytest.mark.parametrize(("scale", "tenths"), [(1.2, 12), (1.1, 11), (0.6, 6)])
def test_nearest_resize_is_not_misled_by_a_rounded_scale(scale, tenths):
    node = 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)'
    assert_same(one(node, f32(range(10)), scales=f32([scale])), f32(np.arange(tenths) * 10 // tenths))


@pytest.mark.parametrize(
    ("node", "message"), [("Range(x, x, x)", "have no order"), ("QuantizeLinear(x, scale)", "x must be real")]
)
def test_an_imaginary_part_is_not_dropped(node, message):
    with pytest.raises(TypeError, match=message):
        one(node, np.complex64([1 + 2j]), scale=f32(1))


def test_an_attention_mask_whose_length_turns_out_to_be_1_broadcasts_in_opset_23():
    text = "g (float[1,1,3,4] x, float[3,n] mask) => (float y) { y = Attention(x, x, x, mask) }"
    program, x = tk.compile(model(text, 23)), noise(1, 1, 3, 4)
    for mask in noise(3, 3, seed=1), noise(3, 1, seed=2):
        weights = np.exp(x[0, 0] @ x[0, 0].T / 2 + mask)
        assert_close(run(program, x=x, mask=mask)[0], weights / weights.sum(1, keepdims=True) @ x)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ('MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x)', [[[1, 2, 1]]]),
        (
            'Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, scales)',
            [[[0, 0.5, 1]]],
        ),
    ],
)
def test_the_specification_is_followed_where_onnx_runtime_is_in_error(node, expected):
    constants = {"scales": f32([1, 1, 1]), "roi": f32([0, 0, 0, 1, 1, 0.5])}
    assert_close(one(node, counting(1, 1, 3), **constants), expected)
