"""The fused and quantised operators of com.microsoft, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx_text import assert_close
from onnxruntime_oracle import Constant, Random, assert_agrees, check, one_node, session_of
from reports import launches, weight_bytes
from tensor_support import raises

import tensorkiln as tk


@pytest.mark.parametrize(
    ("operator", "biased", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu_variants(operator, biased, attributes):
    r = Random()
    check(operator, r.reals(2, 3, 19) * 3, *([r.reals(19)] if biased else []), **attributes)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 5, 3), (7, 5), {"transA": 1, "transB": 1, "alpha": 0.25}),
        ((3, 2, 4, 5), (7, 2, 4, 5), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((5,), (5, 7), {"transA": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    check("FusedMatMul", Random().reals(*a), Random(1).reals(*b), **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters", "residual"),
    [
        ("Relu", None, True),
        ("Clip", [-1.0, 2.0], False),
        ("HardSigmoid", [0.3, 0.4], True),
        ("LeakyRelu", [0.2], False),
    ],
)
def test_fused_conv(activation, parameters, residual):
    r = Random()
    inputs = (
        r.reals(2, 3, 6, 6),
        Constant(r.reals(4, 3, 3, 3)),
        r.reals(4),
        r.reals(2, 4, 6, 6) if residual else None,
    )
    check("FusedConv", *inputs, pads=[1] * 4, activation=activation, activation_params=parameters)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Tanh", "alpha": 0.5, "beta": 2.0},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 0.7},
    ],
)
def test_fused_gemm(attributes):
    r = Random()
    check("FusedGemm", r.reals(3, 5), r.reals(7, 5), r.reals(7), transB=1, **attributes)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float16", 2e-3)])
@pytest.mark.parametrize(("skip", "biased"), [((2, 3, 20), True), ((3, 20), False)])
def test_skip_normalizations(skip, biased, dtype, tolerance):
    r = Random()
    x, residual = r.reals(2, 3, 20, dtype=dtype), r.reals(*skip, dtype=dtype)
    gamma, beta, bias = map(Constant, r.reals(3, 20, dtype=dtype))
    options = {"outputs": [1, 0, 0, 1], "tolerance": tolerance}
    check(
        "SkipLayerNormalization",
        x,
        residual,
        gamma,
        *([beta, bias] if biased else []),
        epsilon=0.1,
        **options,
    )
    check("SkipSimplifiedLayerNormalization", x, residual, gamma, bias if biased else None, **options)


def test_simplified_layer_normalization():
    r = Random()
    check(
        "SimplifiedLayerNormalization",
        r.reals(2, 3, 20),
        r.reals(3, 20),
        domain="",
        version=14,
        axis=1,
        outputs=2,
    )


@pytest.mark.parametrize("everything", [True, False])
def test_embed_layer_normalization(everything):
    r = Random()
    segments, table, mask, positions = (
        (
            r.integers(0, 2, 2, 5),
            Constant(r.reals(2, 12)),
            np.int32([[1] * 5, [1, 1, 0, 0, 0]]),
            r.integers(0, 9, 1, 5),
        )
        if everything
        else [None] * 4
    )
    words, places, gamma, beta = (Constant(r.reals(*shape)) for shape in [(30, 12), (9, 12), (12,), (12,)])
    inputs = r.integers(0, 30, 2, 5), segments, words, places, table, gamma, beta, mask, positions
    check("EmbedLayerNormalization", *inputs, outputs=3)


def test_quantised_embed_layer_normalization():
    r = Random()
    tables = [Constant(r.codes(*shape)) for shape in [(30, 12), (9, 12), (2, 12), (12,), (12,)]]
    parameters = map(Constant, [*r.scales(5), *r.codes(5)])
    ids = r.integers(0, 30, 2, 5), r.integers(0, 2, 2, 5)
    check("QEmbedLayerNormalization", *ids, *tables, np.ones((2, 5), "int32"), *parameters, outputs=2)


def quantised(shape, dtype, seed):
    r = Random(seed)
    return r.codes(*shape, dtype=dtype), Constant(r.scales()), Constant(r.codes(dtype=dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear_operators(dtype):
    """A result that is nearly halfway between two codes may round either way."""
    x, other = quantised((2, 3, 6, 5), dtype, 1), quantised((3, 1, 5), dtype, 2)
    middle = Constant(128 if dtype == "uint8" else 0, dtype)
    wide, unit = (
        (Constant(0.06, "float32"), middle),
        (Constant(1 / 256, "float32"), Constant(np.iinfo(dtype).min, dtype)),
    )
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    for operator, inputs, attributes in [
        ("Add", [*x, *other, *wide], {}),
        ("Mul", [*x, *other, wide[0]], {}),
        ("Sigmoid", [*x, *unit], {}),
        ("LeakyRelu", [*x, *wide], {"alpha": 0.3}),
        ("AveragePool", [*x, *wide], window),
        ("AveragePool", [*x, *wide], window | {"channels_last": 1, "count_include_pad": 1}),
        ("GlobalAveragePool", [*x, *wide], {"channels_last": 1}),
        ("Concat", [*wide, *x, *quantised((2, 1, 6, 5), dtype, 3)], {"axis": 1}),
        ("Where", [Random().reals(6, 1) > 0, *x, *other, *wide], {}),
    ]:
        check(f"QLinear{operator}", *inputs, tolerance=1, **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    inputs = *quantised((2, 3, 4), "uint8", 1), Constant(1 / 256, "float32"), Constant(0, "uint8")
    check("QLinearSoftmax", *inputs, tolerance=1, axis=1, opset=opset)


def test_quantize_and_dequantize():
    r = Random()
    parameters = Constant(r.scales(3) / 100), Constant(r.integers(-99, 99, 3, dtype="int16"))
    check("QuantizeLinear", r.reals(2, 3, 9), *parameters, axis=1, tolerance=0)
    check("DequantizeLinear", r.integers(-999, 999, 3, 9, dtype="int16"), *parameters, axis=0)


@pytest.mark.parametrize("requantised", [True, False])
def test_qgemm(requantised):
    r = Random()
    b = map(Constant, (r.codes(9, 20), r.scales(9), r.codes(9)))
    y = [Constant(0.5, "float32"), Constant(100, "uint8")] if requantised else []
    inputs = *quantised((20, 3), "uint8", 1), *b, Constant(r.integers(-9999, 9999, 9)), *y
    check("QGemm", *inputs, transA=1, transB=1, alpha=0.7, tolerance=1 if requantised else 1e-5)


@pytest.mark.parametrize("columns", [(), (9,)])
def test_integer_products_with_real_results(columns):
    r = Random()
    b, scale, zero, bias = map(Constant, (r.codes(20, 9), r.scales(*columns), r.codes(*columns), r.reals(9)))
    check("DynamicQuantizeMatMul", r.reals(2, 3, 20), b, scale, zero, bias)
    check("MatMulIntegerToFloat", r.codes(2, 3, 20), b, r.scales(), scale, r.codes(), zero, bias)
    check("MatMulIntegerToFloat", r.codes(2, 3, 20), b, r.scales(), scale)


def nbits_inputs(depth, columns, bits, block, zero_points, dtype="float32"):
    r, blocks = Random(), -(-depth // block)
    zero = {
        None: None,
        "packed": Constant(r.codes(columns, -(-blocks * bits // 8))),
        "real": Constant(r.reals(columns, blocks, dtype=dtype) + 2 ** (bits - 1)),
    }[zero_points]
    weights = (
        Constant(r.codes(columns, blocks, block * bits // 8)),
        Constant(r.scales(columns * blocks, dtype=dtype)),
    )
    return [*weights, zero], {"K": depth, "N": columns, "bits": bits, "block_size": block}


@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block", "zero_points"),
    [
        (96, 40, 4, 32, None),
        (96, 40, 4, 32, "packed"),
        (83, 37, 4, 16, "real"),
        (20, 3, 4, 32, "packed"),
        (200, 24, 8, 64, "packed"),
        (64, 24, 8, 32, None),
        (96, 24, 2, 32, "packed"),
        (4128, 130, 4, 32, "packed"),
    ],
)
def test_matmul_nbits_at_any_number_of_rows(depth, columns, bits, block, zero_points):
    weights, attributes = nbits_inputs(depth, columns, bits, block, zero_points)
    bias = Constant(Random().reals(columns))
    model, _ = one_node("MatMulNBits", [np.zeros((1, depth), "float32"), *weights, None, bias], **attributes)
    program, session = tk.compile(model), session_of(model)
    for rows in [1, 2, 3, 7, 150]:
        a = Random(rows).reals(rows, depth)
        [wanted] = session.run(None, {"in0": a})
        assert_close(program(a).numpy(), wanted, 1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(("bits", "dtype"), [(4, "float32"), (4, "float16"), (8, "float32"), (2, "float32")])
def test_matmul_nbits_keeps_its_weights_packed(rows, bits, dtype):
    weights, attributes = nbits_inputs(256, 192, bits, 32, "packed", dtype)
    model, feed = one_node("MatMulNBits", [Random().reals(rows, 256, dtype=dtype), *weights], **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = rows
    program = assert_agrees(model, feed, 2e-3 if dtype == "float16" else 2e-5)
    assert launches(program, "contraction")
    # Beside its codes, a block has a scale and a zero point.
    assert weight_bytes(program) == 192 * (8 * 33 * bits // 8 + 8 * np.dtype(dtype).itemsize)


def test_matmul_nbits_with_group_indices_or_fed_weights():
    weights, attributes = nbits_inputs(64, 10, 4, 16, "real")
    a, groups = Random().reals(3, 64), Constant(np.arange(64, dtype="int32") % 4)
    check("MatMulNBits", a, *weights, groups, **attributes)
    check("MatMulNBits", a, *(weight.value for weight in weights), **attributes)


def test_matmul_nbits_refuses_too_few_weights():
    weights, attributes = nbits_inputs(64, 10, 4, 16, None)
    with raises(ValueError, "number of elements differs"):
        tk.compile(one_node("MatMulNBits", [Random().reals(3, 64), *weights], **attributes | {"N": 11})[0])


@pytest.mark.parametrize(
    ("dtype", "bits", "axes", "zero_points"),
    [
        ("uint8", 4, (0, 1), True),
        ("uint8", 4, (0, 1), False),
        ("uint8", 8, (0, 1), False),
        ("uint8", 2, (0, 1), True),
        (ml_dtypes.int4, 4, (0, 1), False),
        (ml_dtypes.uint4, 4, (1, 0), True),
        (ml_dtypes.int4, 4, (0, 0), True),
    ],
)
def test_gather_block_quantized(dtype, bits, axes, zero_points):
    r, per_byte = Random(), 8 // bits if dtype == "uint8" else 1
    blocks = (40, 3) if axes[1] == 1 else (3, 48)
    data = Constant(r.codes(40, 48 // per_byte).astype(dtype))
    zero = Constant(r.codes(blocks[0], -(-blocks[1] // per_byte)).astype(dtype)) if zero_points else None
    inputs = data, np.int64([[0, 39, -40], [17, -1, 99]]), Constant(r.scales(*blocks)), zero
    check(
        "GatherBlockQuantized", *inputs, bits=bits, block_size=16, gather_axis=axes[0], quantize_axis=axes[1]
    )


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_dynamically_quantised_lstm(direction, count, by_column):
    r = Random()
    shape = (count, 20) if by_column else (count,)
    weights = [Constant(r.codes(count, size, 20)) for size in (3, 5)]
    parameters = [Constant(p) for _ in weights for p in (r.scales(*shape) / 4, np.full(shape, 121, np.uint8))]
    given = [r.reals(4, 2, 3), *weights, r.reals(count, 40), None, r.reals(count, 2, 5), None, None]
    check("DynamicQuantizeLSTM", *given, *parameters, outputs=3, direction=direction, hidden_size=5)
