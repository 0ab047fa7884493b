"""Where ONNX Runtime and the specification differ, or only the first says anything, ONNX Runtime decides."""

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from onnxruntime_oracle import checker, session_of
from reports import report, specialises

import tensorkiln as tk
from tensorkiln import te

NAN, INF = np.nan, np.inf


def check_images(node, lengths, opset=19, **constants):
    """With a symbolic length, and then with the last one fixed."""
    source = model(f"g (float[1,1,n] x) => (float[] y) {{ y = {node} }}", opset, **constants)
    peer, program = session_of(source), tk.compile(source)
    fixed = tk.compile(source, shapes={"x": (1, 1, lengths[-1])})
    for compiled, length in [*((program, n) for n in lengths), (fixed, lengths[-1])]:
        x = counting(1, 1, length) + 1
        assert_close(run(compiled, x=x)[0], peer.run(None, {"x": x})[0])


def is_general(program):
    return specialises(program) and any(
        variant["is_general"] for variant in report(program)["variants"]["kept"]
    )


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("node", ["Conv<%s>(x, w)", "AveragePool<%s>(x)"])
def test_same_padding_that_is_negative_skips_the_start(node, mode):
    attributes = f'kernel_shape = [2], strides = [8], auto_pad = "{mode}"'
    check_images(node % attributes, range(8, 17), w=f32([[[1, 2]]]))


def test_array_functions_keep_pytorchs_windows():
    x = counting(1, 1, 1, 8)
    assert tk.conv2d(x, f32([[[[1]]]]), stride=8, padding="same").item() == 0
    with pytest.raises(ValueError, match="the kernel is larger than the padded input"):
        tk.max_pool2d(x, 2)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_valid_padding_heeds_ceil_mode(operator):
    check_images(
        f'{operator}<kernel_shape = [2], strides = [3], auto_pad = "VALID", ceil_mode = 1>(x)', [5, 6, 7]
    )


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("MaxPool<%s>(x)", 19),
        ("LpPool<%s, ceil_mode = 1>(x)", 19),
        ("AveragePool<%s, count_include_pad = 1>(x)", 11),
        ("AveragePool<%s, count_include_pad = 1>(x)", 19),
    ],
)
def test_a_pool_larger_than_its_input_has_one_partial_window_or_none(node, opset):
    check_images(node % "kernel_shape = [5], strides = [2]", [7, 2, 3, 5, 4], opset)


def test_a_pool_far_larger_than_its_input_is_refused():
    program = tk.compile(model("g (float[1,1,n] x) => (float[] y) { y = MaxPool<kernel_shape = [4]>(x) }"))
    with pytest.raises(ValueError, match="the kernel is larger than the padded input"):
        run(program, x=counting(1, 1, 2))


@pytest.mark.parametrize("mode", ['mode = "linear"', 'nearest_mode = "floor"'])
def test_a_resize_that_keeps_the_shape_copies(mode):
    check_images(f"Resize<{mode}>(x, , scales)", [4, 7, 3], scales=f32([1, 1, 1.25]))


@pytest.mark.parametrize("mode", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("scale", [1.3, 2.9])
def test_a_nearest_resize_finds_the_ties_that_a_scale_rounds_away(mode, scale):
    check_images(f'Resize<nearest_mode = "{mode}">(x, , scales)', [16], scales=f32([1, 1, scale]))


@pytest.mark.parametrize(
    ("node", "opset", "constants"),
    [
        ('ConvTranspose<strides = [4], auto_pad = "SAME_LOWER">(x, w)', 19, {"w": f32([[[1, 2]]])}),
        ("Compress<axis = 2>(x, keep)", 19, {"keep": [True, False, True, True]}),
        ("AffineGrid<align_corners = 1>(theta, size)", 20, {"theta": noise(1, 2, 3), "size": [1, 1, 1, 3]}),
    ],
    ids=["ConvTranspose", "Compress", "AffineGrid"],
)
def test_corners_of_other_operators(node, opset, constants):
    check_images(node, [5, 3], opset, **constants)


def test_the_mean_of_no_elements_is_0_but_for_an_array_function():
    checker("g (float[2,n] x) => (float[] y) { y = ReduceMean(x, last) }", last=[1])(x=noise(2, 0))
    assert np.isnan(tk.mean(noise(2, 0), axis=1).numpy()).all()


def test_reshape_infers_a_size_beside_a_zero():
    text = """g (float[n,6] x, int64[3] fed) => (float[] a, float[] b) {
        a = Reshape<allowzero = 1>(x, fed)
        b = Reshape<allowzero = 1>(x, fixed)
    }"""
    results = run(model(text, fixed=[0, -1]), x=noise(0, 6), fed=[2, 0, -1])
    assert [y.shape for y in results] == [(2, 0, 3), (0, 6)]


def test_a_negative_index_counts_from_the_end_in_every_version_of_one_hot():
    text = "g (int64[3] at) => (float[] y) { y = OneHot(at, depth, values) }"
    checker(text, opset=9, depth=3, values=f32([0, 1]))(at=[-1, 1, -4])


def test_a_quantised_vector_takes_symbolic_scales():
    text = """g (uint8[k] a, uint8[2,k] m, float[n] s, uint8[n] z) => (uint8[] dot, uint8[] rows) {
        dot = QLinearMatMul(a, s, z, a, s, z, s, z)
        rows = QLinearMatMul(m, each, z, a, s, z, s, z)
    }"""
    a = np.uint8([2, 3, 4])
    dot, rows = run(model(text, each=f32([1, 2])), a=a, m=[a, a], s=f32([1]), z=np.uint8([1]))
    assert (dot.tolist(), rows.tolist()) == (15, [15, 29])


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8"])
def test_a_linear_resize_truncates_integers(dtype):
    text = f'g ({dtype}[1,1,1,n] x, float[4] s) => ({dtype}[] y) {{ y = Resize<mode = "linear">(x, , s) }}'
    check = checker(text)
    check(x=np.array([[[[0, 3, 10, -13]]]]).astype(dtype), s=f32([1, 1, 1, 2]))
    (level,) = run(check.program, x=np.full((1, 1, 1, 9), 107, dtype), s=f32([1, 1, 1, 3.7]))
    assert (level == 107).all()


@pytest.mark.parametrize("end", [2**63 - 1, 2**63 - 2, 2**31 - 1, 2**31])
def test_a_slice_runs_to_the_greatest_integer_in_either_direction(end):
    check = checker(
        """g (float[n] x, int64[1] fed, int64[1] step)
            => (float[] a, float[] b, float[] c, float[] d, float[] e) {
            a = Slice(x, start, end, axis, back)
            b = Slice(x, start, fed, axis, back)
            c = Slice(x, start, end, axis, step)
            d = Slice(x, start, fed, axis, step)
            size = Shape(x)
            long = Greater(size, start)
            chosen = Where(long, end, axis)
            e = Slice(x, start, chosen, axis, back)
        }""",
        start=[3],
        end=[end],
        axis=[0],
        back=[-1],
    )
    for size, step in [(6, -2), (6, 1), (2, -1), (0, -1)]:
        check(x=counting(size), fed=[end], step=[step])


def test_squeeze_takes_an_empty_list_as_all_axes_and_an_axis_twice():
    text = "g (float[1,2,1] x) => (float[] a, float[] b) { a = Squeeze(x, none) b = Squeeze(x, twice) }"
    a, b = run(model(text, none=np.int64([]), twice=[0, -3]), x=counting(1, 2, 1))
    assert (a.shape, b.shape) == ((2,), (2, 1))


def test_clip_ignores_a_nan_bound_and_takes_a_missing_one_as_finite():
    check = checker("""g (float[4] x, float low, float high) => (float[4] y, float[4] z) {
        y = Clip(x, low, high)
        z = Clip(x, low)
    }""")
    for low, high in [(NAN, 1), (0, NAN)]:
        check(x=f32([-2, NAN, 2, INF]), low=f32(low), high=f32(high))


@pytest.mark.parametrize(("node", "gates"), [("GRU(x, w, w, , n, h)", 3), ("LSTM(x, w, w, , n, h, h)", 4)])
def test_a_sample_of_length_0_ends_in_zeros(node, gates):
    node = node.replace("(", "<hidden_size = 2>(")
    outputs = ["y", "last", "cell"][: gates - 1]
    check = checker(
        f"""g (float[3,2,2] x, int32[2] n, float[1,2,2] h) => (float[] {", float[] ".join(outputs)}) {{
            {", ".join(outputs)} = {node} }}""",
        w=noise(1, 2 * gates, 2),
    )
    check(x=noise(3, 2, 2), n=np.int32([0, 2]), h=noise(1, 2, 2))


def test_an_empty_part_of_a_concat_may_have_any_other_sizes():
    check = checker("""g (float[a,b] x, float[c,d] y, float[e,f] z) => (float[] joined, float[] again) {
        joined = Concat<axis = 0>(x, y, z)
        negated = Neg(joined)
        again = Concat<axis = -2>(y, negated)
    }""")
    check(x=noise(1, 3), y=noise(0, 3), z=noise(2, 3))
    with pytest.raises(ValueError, match="the parts differ on axis 1"):
        run(check.program, x=noise(1, 3), y=noise(1, 2), z=noise(2, 3))
    assert not is_general(check.program)
    check(x=noise(0, 0), y=noise(2, 3), z=noise(0, 7))
    check(x=noise(2, 20), y=noise(0, 1), z=noise(1, 20))
    check(x=noise(0, 4), y=noise(0, 1), z=noise(0, 2))
    with pytest.raises(ValueError, match="the parts differ on axis 1"):
        run(check.program, x=noise(0, 0), y=noise(1, 2), z=noise(2, 3))


@pytest.mark.parametrize("start", [(0, 0), (0, 5), (0,)])
def test_a_loop_may_append_to_an_empty_tensor_of_another_shape(start):
    text = """g (int64 n, float[k,3] x) => (float[] y) {
        y = Loop(n, "", start) <body = b (int64 i, bool go, float[] rows) => (bool more, float[] next) {
            more = Identity(go)
            next = Concat<axis = 0>(rows, x)
        }>
    }"""
    (y,) = run(model(text, start=np.zeros(start, np.float32)), n=3, x=counting(2, 3))
    assert_same(y, np.tile(counting(2, 3), (3, 1)))


def test_an_empty_item_of_a_sequence_may_have_any_other_sizes():
    check = checker("""g (float[a,b] x, float[c,d] y, int64 at) => (float[] listed, float[] inserted) {
        pair = SequenceConstruct(x, y)
        listed = ConcatFromSequence<axis = 0>(pair)
        three = SequenceInsert(pair, y, at)
        inserted = ConcatFromSequence<axis = 0>(three)
    }""")
    check(x=noise(0, 0), y=noise(2, 3), at=1)
    check(x=noise(2, 3), y=noise(0, 5), at=0)


def test_a_symbolic_size_of_1_broadcasts_in_einsum():
    check = checker("""g (float[a,2,k] x, float[b,l,3] y) => (float[] z) {
        z = Einsum<equation = "bij,bjk->bik">(x, y) }""")
    check(x=noise(4, 2, 5), y=noise(4, 5, 3))
    with pytest.raises(ValueError, match="the sizes for 'b' differ"):
        run(check.program, x=noise(2, 2, 5), y=noise(4, 5, 3))
    assert not is_general(check.program)
    check(x=noise(1, 2, 5), y=noise(4, 5, 3))
    check(x=noise(4, 2, 5), y=noise(1, 1, 3))
    assert_close(tk.einsum("ij,jk", noise(2, 1), noise(3, 2)).numpy(), noise(2, 1).repeat(3, 1) @ noise(3, 2))


def test_a_symbolic_scale_may_have_one_element():
    check = checker("""g (float[2,c] x, float[n] s, uint8[n] z) => (uint8[] q, float[] y) {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }""")
    for count in (3, 1):
        check(x=counting(2, 3), s=f32([0.5, 2, 4][:count]), z=np.uint8([1, 2, 3][:count]))
    with pytest.raises(ValueError, match="must have one element, or one for each index"):
        run(check.program, x=counting(2, 3), s=f32([1, 1]), z=np.uint8([0, 0]))
    vector = checker("g (float[3] x, float[n] s) => (uint8[3] q) { q = QuantizeLinear(x, s) }")
    vector(x=counting(3), s=f32([0.5]))


@pytest.mark.parametrize(
    "node",
    [
        "Affine<alpha = 2.0, beta = -1.0>(x)",
        "Crop<border = [1, 0, 2, 1]>(x)",
        "Crop<border = [2, 1, 0, 0], scale = [2, 3]>(x)",
        "DynamicSlice(x, starts, ends, axes)",
        "ImageScaler<scale = 0.25, bias = [1.0, 2.0, -3.0]>(x)",
        "MeanVarianceNormalization(x)",
        "MeanVarianceNormalization<across_channels = 1, normalize_variance = 0>(x)",
        "MemcpyToHost(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
        "Scale<scale = 3.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
        "ThresholdedRelu<alpha = 0.5>(x)",
    ],
)
def test_experimental_operators(node):
    text = f"g (float[n,3,h,w] x) => (float[] y) {{ y = {node} }}"
    checker(text, opset=8, starts=[1, -3], ends=[9, -1], axes=[3, 2])(x=noise(2, 3, 4, 5))


def test_a_users_operator_is_found_before_an_experimental_one():
    @tk.custom_op("test.experimental", "ParametricSoftplus")
    def doubled(x):
        return te.compute(x.shape, lambda *i: x[i] * 2)

    assert tk.op("ParametricSoftplus", f32([4])).item() == 8
