"""ONNX's own quantisation operators, and the models that ONNX Runtime's tools write."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import assert_close, assert_same, model, run
from onnxruntime import quantization
from onnxruntime_oracle import Constant, Random, assert_agrees, check, one_node, session_of
from reports import integer_products, weight_bytes
from tensor_support import raises

import tensorkiln as tk
from bench.corpus import relative_error

GGUF_FORMATS = {
    (32, 17): "mxfp4",
    (32, 18): "q4_0 iq4_nl",
    (32, 20): "q4_1",
    (32, 22): "q5_0",
    (32, 24): "q5_1",
    (32, 34): "q8_0",
    (32, 36): "q8_1",
    (64, 18): "q2_0",
    (64, 36): "nvfp4",
    (128, 18): "q1_0",
    (256, 54): "tq1_0",
    (256, 66): "tq2_0",
    (256, 84): "q2_k",
    (256, 110): "q3_k",
    (256, 136): "iq4_xs",
    (256, 144): "q4_k",
    (256, 176): "q5_k",
    (256, 210): "q6_k",
    (256, 292): "q8_k",
}


def same_as_reference(operator, *inputs, **attributes):
    source, feed = one_node(operator, inputs, domain="", version=29, **attributes)
    [actual] = run(source, **feed)
    [wanted] = ReferenceEvaluator(source).run(None, feed)
    assert actual.dtype == wanted.dtype
    assert_same(actual.astype("float64"), wanted.astype("float64"))
    return actual


@pytest.mark.parametrize(
    "dtype",
    ["int2", "uint2", "int4", "uint4", "int8", "uint16", "float4_e2m1fn", "float6_e3m2fn", "float8_e4m3fnuz"],
)
def test_blocked_quantisation_round_trip(dtype):
    r = Random()
    zero_point = (r.codes(3, 3) * ("int" in dtype)).astype(dtype)
    parameters = {"axis": 1, "block_size": 4}
    y = same_as_reference(
        "QuantizeLinear", r.reals(3, 10) / 4, scale := r.scales(3, 3), zero_point, **parameters
    )
    same_as_reference("DequantizeLinear", y, scale, zero_point, **parameters)


def test_scales_that_are_exponents():
    scale, x = np.float32([0.25, 4]).astype(ml_dtypes.float8_e8m0fnu), np.float32([[1.3, -9], [0.4, 30]])
    source, feed = one_node(
        "QuantizeLinear", [x, scale], domain="", version=25, output_dtype=onnx.TensorProto.INT8
    )
    [y] = run(source, **feed)
    assert y.tolist() == [[5, -2], [2, 8]]
    source, feed = one_node("DequantizeLinear", [y, scale], domain="", version=25, output_dtype=1)
    assert run(source, **feed)[0].tolist() == [[1.25, -8], [0.5, 32]]


def test_output_dtype_must_be_the_zero_points():
    source, _ = one_node(
        "QuantizeLinear", [np.float32([1]), np.float32(1), np.uint8(0)], domain="", output_dtype=3
    )
    with raises(TypeError, "output_dtype is int8, but y_zero_point is uint8"):
        tk.compile(source)


def test_qlinear_matmul_in_float8():
    a, b = (np.float32(x).astype(ml_dtypes.float8_e4m3fn) for x in ([[1, 2], [400, 400]], [[0.5], [3]]))
    zero = np.zeros((), a.dtype)
    inputs = [a, np.float32(2), zero, b, np.float32(0.5), zero, np.float32(0.5), zero]
    source, feed = one_node("QLinearMatMul", inputs, domain="")
    assert run(source, **feed)[0].astype("float32").tolist() == [[13], [448]]


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
@pytest.mark.parametrize(("radix", "size"), [(2, 1), (32, 1), (256, 1), (3, 5), (7, 22)])
def test_pack_and_unpack(radix, size, word):
    codes = Random().integers(0, radix, 2, 47, 3, dtype="uint8")
    grouping = {"bits": radix.bit_length() - 1} if size == 1 else {"radix": radix, "group_size": size}
    packed = same_as_reference("Pack", codes, axis=1, output_type=word, **grouping)
    assert_same(same_as_reference("Unpack", packed, np.int64(47), axis=1, **grouping), codes)


def test_packing_nothing():
    packed = same_as_reference("Pack", np.zeros((2, 0), "uint8"), bits=3)
    assert same_as_reference("Unpack", packed, np.int64(0), bits=3).shape == (2, 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "block"), [(n, block) for block, names in GGUF_FORMATS.items() for n in names.split()]
)
def test_gguf_formats(name, block):
    same_as_reference(
        "DequantizePacked", Random().codes(300 * block[1]), format=f"gguf:{name}", shape=[100, 3 * block[0]]
    )


def test_integer_products_use_the_contraction_template_on_bytes():
    r = Random()
    for operator, x, w, zero in [
        ("MatMulInteger", r.codes(9, 64), r.codes(64, 192), r.codes(192)),
        ("ConvInteger", r.codes(1, 16, 9, 9), r.codes(192, 16, 3, 3), r.codes()),
    ]:
        program = check(operator, x, Constant(w), np.uint8(7), Constant(zero), domain="", tolerance=0)
        assert integer_products(program) == 1
        # Each column also has the sum of its weights.
        assert w.size <= weight_bytes(program) <= w.size + 192 * 8


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_dequantised_weights_stay_narrow(dtype):
    r = Random()
    source = model(
        """g (int64[n] ids) => (y) {
            table = DequantizeLinear<axis = 1, block_size = 32>(w, scale)
            rows = Gather(table, ids)
            y = Gemm<transB = 1>(rows, table)
        }""",
        opset=21,
        ir_version=10,
        w=r.codes(384, 128).astype(dtype),
        scale=r.scales(384, 4),
    )
    program = assert_agrees(source, {"ids": np.int64([3, 191, 0, 7, 7])})
    # The lookup reads the panels of codes. The scales are too small to be worth that, and are held twice.
    assert weight_bytes(program) == 384 * (128 * ml_dtypes.iinfo(dtype).bits // 8 + 2 * 4 * 4)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"])
@pytest.mark.parametrize("rounds_x", [False, True])
def test_weights_of_four_bits_or_two_stay_so(dtype, rounds_x):
    r, is_integer = Random(), "int" in dtype
    rounding = "q = QuantizeLinear(x, step, middle)  a = DequantizeLinear(q, step, middle)"
    source = model(
        f"""g (float[n, 256] x) => (y) {{
            {rounding if rounds_x else "a = Identity(x)"}
            b = DequantizeLinear(w, scale, zero)  y = MatMul(a, b) }}""",
        opset=25,
        ir_version=13,
        w=(w := (r.codes(256, 192) if is_integer else r.reals(256, 192) * 3).astype(dtype)),
        scale=(scale := r.scales(192)),
        zero=(zero := (r.codes(192) * is_integer).astype(dtype)),
        step=np.float32(0.125),
        middle=np.uint8(100),
    )
    program = tk.compile(source)
    assert weight_bytes(program) < w.size * int(dtype.strip("uintfloa")[0]) / 8 + 192 * 16
    assert integer_products(program) == (rounds_x and is_integer)
    for rows in 1, 9:
        x = r.integers(-90, 90, rows, 256, dtype="float32") / 8
        assert_close(run(program, x=x)[0], x @ ((w.astype(float) - zero.astype(float)) * scale), 1e-4)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(4, 32, False), (4, 16, True), (4, 128, True), (8, 32, True), (2, 64, False)],
)
def test_matmul_nbits_rounds_its_activations_only_at_accuracy_level_4(bits, block, has_zeros):
    r, depth, columns = Random(), 256, 70
    blocks = depth // block
    weights = [r.codes(columns, blocks, block * bits // 8), r.scales(columns, blocks)]
    weights += [r.codes(columns, -(-blocks * bits // 8))] * has_zeros
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    for rows in 1, 11:
        inputs = [r.reals(rows, depth), *map(Constant, weights)]
        exact = check("MatMulNBits", *inputs, accuracy_level=1, **sizes)
        source, feed = one_node("MatMulNBits", inputs, accuracy_level=4, **sizes)
        rounded = tk.compile(source)
        assert (integer_products(exact), integer_products(rounded)) == (0, 1)
        assert 1e-4 < relative_error(run(rounded, **feed)[0], run(exact, **feed)[0]) < 0.01


def network():
    r = Random()
    return model(
        """g (float[n, 3, 12, 12] x) => (float[n, 10] y, float[n, 10] logits) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
            b = LeakyRelu(a)
            c = Conv<pads = [1, 1, 1, 1], group = 16>(b, w2)
            gate = Sigmoid(c)
            d = Mul(b, gate)
            e = Add(d, c)
            f = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(e)
            g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
            h = Concat<axis = 1>(f, g)
            i = GlobalAveragePool(h)
            j = Flatten(i)
            k = MatMul(j, w3)
            l = Relu(k)
            logits = Gemm<transB = 1>(l, w4, b4)
            y = Softmax(logits)
        }""",
        w1=r.reals(16, 3, 3, 3) / 5,
        b1=r.reals(16),
        w2=r.reals(16, 1, 3, 3) / 3,
        w3=r.reals(32, 48) / 6,
        w4=r.reals(10, 48) / 7,
        b4=r.reals(10),
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter({"x": Random(seed).reals(4, 3, 12, 12)} for seed in range(3))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [
        ("QDQ", "QInt8", True),
        ("QDQ", "QUInt16", False),
        ("QOperator", "QUInt8", True),
        ("QOperator", "QInt8", False),
    ],
)
def test_a_statically_quantised_model(form, activations, per_channel, tmp_path):
    source = network()
    del source.opset_import[1]
    quantization.quantize_static(
        source,
        path := tmp_path / "model.onnx",
        Samples(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
    )
    feed = {"x": Random(9).reals(16, 3, 12, 12)}
    # An activation that rounds the other way moves a result by a step or two, of 256 or more.
    for actual, wanted in zip(run(path, **feed), session_of(path).run(None, feed), strict=True):
        steps = np.abs(actual - wanted) / (np.ptp(wanted) / 255)
        assert steps.max() < 4
        assert steps.mean() < 0.2


def test_a_dynamically_quantised_model(tmp_path):
    source = network()
    del source.opset_import[1]
    quantization.quantize_dynamic(
        source, path := tmp_path / "model.onnx", weight_type=quantization.QuantType.QUInt8
    )
    assert_agrees(path, {"x": Random(9).reals(4, 3, 12, 12)}, 1e-3)


def test_a_dynamically_quantised_model_departs_from_onnx_runtime_only_at_a_tie(tmp_path):
    r = Random()
    layers = "".join(
        f"""a{k} = MatMul(x{k}, w{k})  b{k} = Tanh(a{k})  c{k} = Add(b{k}, x{k})
            x{k + 1} = LayerNormalization(c{k}, gain)
        """
        for k in range(6)
    )
    weights = {f"w{k}": r.reals(32, 32) / 5 for k in range(6)}
    source = model(
        f"g (float[n, 32] x0) => (float[n, 32] x6) {{ {layers} }}", gain=r.scales(32) * 30, **weights
    )
    del source.opset_import[1]
    quantization.quantize_dynamic(source, path := tmp_path / "model.onnx", reduce_range=True)
    source = onnx.load(path)
    steps = [
        (node.input[0], *node.output[:2])
        for node in source.graph.node
        if node.op_type == "DynamicQuantizeLinear"
    ]
    names = ["x6", *(name for step in steps for name in step)]
    source.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names[1:]))
    program, peer = tk.compile(source), session_of(source)
    for seed in range(40):
        feed = {"x0": Random(seed).reals(300, 32)}
        ours, theirs = (
            dict(zip(names, y, strict=True)) for y in (run(program, **feed), peer.run(None, feed))
        )
        for value, codes, scale in steps:
            if (differs := ours[codes] != theirs[codes]).any():
                np.testing.assert_allclose(theirs[value][differs] / theirs[scale] % 1, 0.5, atol=1e-3)
                break
        else:
            assert_close(ours["x6"], theirs["x6"])


def test_a_float16_model():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    x = Random(9).reals(4, 3, 12, 12)
    halved = convert_float_to_float16(network(), keep_io_types=True)
    for actual, wanted in zip(run(halved, x=x), run(network(), x=x), strict=True):
        assert_close(actual, wanted, 5e-3)
