"""The operators of the domain "ge" against NumPy, and <tensorkiln/ge.h> from a program and an extension."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx_text import assert_close, assert_same, noise, run

import tensorkiln as tk
from tensorkiln import cpp_extension


def ge(type, *arrays, outputs=None, **attributes):
    graph = tk.Graph()
    inputs = {graph.add_input(f"x{i}", x.shape, x.dtype): x for i, x in enumerate(arrays)}
    graph.set_outputs(
        graph.add_operator(type, list(inputs), attributes, domain="ge", outputs=outputs).outputs
    )
    results = run(graph, **inputs)
    return results if outputs else results[0]


def windows(x, size, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1), fill=0):
    """[N, C, rows, columns, window's rows, window's columns]"""
    padded = np.pad(x, [(0, 0), (0, 0), pads[:2], pads[2:]], constant_values=fill)
    spans = [(taps - 1) * step + 1 for taps, step in zip(size, dilations, strict=True)]
    return sliding_window_view(padded, spans, (2, 3))[
        :, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]
    ]


def convolve(x, w, groups=1, **geometry):
    pairs = zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate(
        [np.einsum("nchwij,ocij->nohw", windows(a, b.shape[2:], **geometry), b) for a, b in pairs], 1
    )


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def arranged(x, format):
    return x.transpose(["NCHW".index(axis) for axis in format])


def by_axis(pair, format):
    return [{"H": pair[0], "W": pair[1]}.get(axis, 1) for axis in format]


@pytest.mark.parametrize(("format", "filter_format"), [("NCHW", "NCHW"), ("NHWC", "HWCN"), ("NCHW", "NHWC")])
def test_conv2d_reads_its_attributes_in_the_order_of_its_format(format, filter_format):
    x, w, bias = noise(2, 4, 9, 11), noise(6, 2, 3, 2, seed=1), noise(6, seed=2)
    expected = convolve(x, w, 2, strides=(2, 1), pads=(0, 1, 2, 3), dilations=(1, 3)) + bias[:, None, None]
    actual = ge(
        "Conv2D",
        arranged(x, format),
        arranged(w, filter_format),
        bias,
        strides=by_axis((2, 1), format),
        dilations=by_axis((1, 3), format),
        pads=[0, 1, 2, 3],
        groups=2,
        data_format=format,
        filter_format=filter_format,
    )
    assert_close(actual, arranged(expected, format))


def test_products_of_int8_are_int32():
    x, w = np.full((1, 3, 4, 4), 100, np.int8), np.full((2, 3, 2, 2), -90, np.int8)
    expected = convolve(x.astype(np.int32), w.astype(np.int32), pads=(0, 1, 0, 1))
    assert_same(ge("Conv2D", x, w, strides=[1] * 4, pads=[-1] * 4, data_format="NCHW"), expected)
    assert_same(ge("MatMulV2", x[0, 0], x[0, 1]), np.full((4, 4), 40000, np.int32))


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
def test_pools_leave_their_padding_out(format):
    x = noise(2, 3, 6, 7) - 3
    geometry = {"ksize": by_axis((3, 2), format), "strides": by_axis((2, 3), format), "data_format": format}
    same = windows(x, (3, 2), (2, 3), (0, 1, 0, 1), fill=np.nan)
    given = windows(x, (3, 2), (2, 3), (1, 0, 0, 1), fill=np.nan)
    for type, attributes, expected in [
        ("MaxPool", {"padding": "SAME"}, np.nanmax(same, (4, 5))),
        ("AvgPool", {"padding": "SAME"}, np.nanmean(same, (4, 5))),
        ("AvgPool", {"padding": "VALID"}, windows(x, (3, 2), (2, 3)).mean((4, 5))),
        ("MaxPoolV3", {"pads": [1, 0, 0, 1]}, np.nanmax(given, (4, 5))),
        ("MaxPoolV3", {"global_pooling": True}, x.max((2, 3), keepdims=True)),
    ]:
        assert_close(ge(type, arranged(x, format), **geometry, **attributes), arranged(expected, format))


def test_the_other_operators_agree_with_numpy():
    a, b, row = noise(2, 3, 4) * 5, noise(2, 3, 4, seed=1), noise(4, seed=2)
    for actual, expected in [
        (ge("Sub", a, row), a - row),
        (ge("RealDiv", a, row), a / row),
        (ge("Relu6", a), a.clip(0, 6)),
        (ge("Cast", a, dst_type=3), a.astype(np.int32)),
        (ge("BiasAdd", a, row), a + row),
        (ge("BiasAdd", a, row[:3], data_format="NCHW"), a + row[:3, None]),
        (ge("MatMul", a[0], b[0], row, transpose_x1=True), a[0].T @ b[0] + row),
        (ge("BatchMatMul", a, b, adj_x2=True), a @ b.transpose(0, 2, 1)),
        (ge("ReduceMeanD", a, axes=[0, -1]), a.mean((0, 2))),
        (ge("SoftmaxV2", b, axes=[2, 0]), softmax(b, (0, 2))),
        (ge("Reshape", a, np.array([-1, 6], np.int32)), a.reshape(4, 6)),
        (ge("TransposeD", a, perm=[1, 2, 0]), a.transpose(1, 2, 0)),
        (ge("ConcatD", a, b, concat_dim=-2, N=2), np.concatenate([a, b], 1)),
        (ge("SplitD", a, outputs=2, split_dim=2, num_split=2)[1], a[..., 2:]),
    ]:
        assert actual.dtype == expected.dtype
        assert_close(actual, expected)


def test_onnxs_namesakes_have_graph_engines_attributes_and_defaults():
    x, slopes = noise(2, 3, 3, 3) * 3, noise(3, seed=1)
    for actual, expected in [
        (ge("PRelu", x, slopes), np.where(x < 0, x * slopes[:, None, None], x)),
        (ge("PRelu", x[0], slopes), np.where(x < 0, x * slopes[:, None], x)[0]),
        (ge("PRelu", x, slopes, data_format="NHWC"), np.where(x < 0, x * slopes, x)),
        (ge("PRelu", x, slopes[:1]), np.where(x < 0, x * slopes[0], x)),
        (ge("LeakyRelu", x), x.clip(0)),
        (ge("LeakyRelu", x, negative_slope=0.5), np.maximum(x, x / 2)),
        (ge("HardSigmoid", x), (x / 6 + 0.5).clip(0, 1)),
        (ge("Elu", x, alpha=2.0, scale=3.0, input_scale=0.5), 3 * np.where(x < 0, 2 * np.expm1(x / 2), x)),
        (ge("Swish", x, scale=2.0), x / (1 + np.exp(-2 * x))),
        (ge("Exp", x), np.exp(x)),
        (ge("Exp", x, base=2.0, scale=0.5, shift=1.0), 2 ** (x / 2 + 1)),
        (ge("Log", x * x, base=10.0, scale=2.0, shift=1.0), np.log10(2 * x * x + 1)),
        (ge("Shrink", x, bias=0.25), np.where(abs(x) > 0.5, x - np.sign(x) / 4, 0)),
        (ge("Tile", slopes, np.int32([2])), np.tile(slopes, 2)),
        (ge("Div", x, slopes), x / slopes),
    ]:
        assert_close(actual, expected)
    with pytest.raises(TypeError, match="Div: x1 must be"):
        ge("Div", np.int32([-7]), np.int32([2]))


def test_a_custom_operator_may_share_a_name_with_one_of_them():
    x = np.array([-1, 9], np.float32)
    assert tk.op("Relu6", x).tolist() == [0, 6]

    @tk.custom_op("test.ge", "SoftmaxV2")
    def negate(x):
        return tk.te.compute(x.shape, lambda i: -x[i])

    assert tk.op("SoftmaxV2", x).tolist() == [1, -9]


def test_errors_are_in_graph_engines_terms():
    x, w = noise(1, 3, 8, 8), noise(4, 3, 3, 3)
    with pytest.raises(
        ValueError, match=r"Conv2D: the channels of x, read as NHWC.*filter is f32\[4, 3, 3, 3\]"
    ):
        ge("Conv2D", x, w, strides=[1] * 4)
    with pytest.raises(ValueError, match=r"strides is \[1, 2, 2, 1\], expected \[1, 1, H, W\]"):
        ge("Conv2D", x, w, strides=[1, 2, 2, 1], data_format="NCHW")
    with pytest.raises(ValueError, match="num_split is 4, but there are 2 outputs"):
        ge("SplitD", x, outputs=2, split_dim=2, num_split=4)


def test_the_example_agrees_with_numpy(tmp_path, build_cpp):
    def made_up(seed, *shape):
        return (np.sin(seed + np.arange(np.prod(shape)) ** 2 / 7) / 2).reshape(shape)

    images = made_up(0, 2, 3, 8, 8)
    features = convolve(images, made_up(1, 4, 3, 3, 3), pads=(1, 1, 1, 1)) + made_up(2, 4, 1, 1)
    pooled = windows(features.clip(0), (2, 2), (2, 2)).max((4, 5))
    expected = softmax(pooled.reshape(2, 64) @ made_up(3, 5, 64).T + made_up(4, 5), 1)

    program = build_cpp(Path(__file__).parents[2] / "examples" / "ge_cnn.cpp")
    printed = subprocess.check_output([program, tmp_path / "cnn.kiln"], text=True)
    assert_close(np.loadtxt(printed.splitlines()), expected)

    graph = tk.Graph.load(tmp_path / "cnn.kiln")
    assert graph.find("logits").input_desc("x2").shape == (5, 64)
    assert_close(run(graph, images=images.astype(np.float32))[0], expected)


def test_an_extension_runs_a_declared_operator_that_python_defines(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path))
    source = """
    #include <tensorkiln/ge.h>
    namespace tensorkiln::ge {
    REG_OP(Stretch).INPUT(x, TensorType::ALL()).OUTPUT(y, TensorType::ALL())
        .ATTR(by, Float, 1).OP_END_FACTORY_REG(Stretch)
    }
    float stretch(float value) {
      using namespace tensorkiln::ge;
      Tensor tensor(TensorDesc(Shape({1})), reinterpret_cast<uint8_t*>(&value), sizeof value);
      Graph graph;
      graph.SetOutputs({op::Stretch().set_input_x(op::Data()).set_attr_by(3)});
      Session session({});
      std::vector<Tensor> outputs;
      if (session.AddGraph(0, graph) || session.RunGraph(0, {tensor}, outputs))
        throw std::runtime_error(GEGetErrorMsg());
      return *reinterpret_cast<float*>(outputs[0].GetData());
    }"""
    module = cpp_extension.load_inline("stretch", source, functions=["stretch"], extra_cflags=["-O0"])
    with pytest.raises(RuntimeError, match=r"unsupported operator: ge\.Stretch"):
        module.stretch(2)

    @tk.custom_op("test.ge", "Stretch")
    def stretch(x, *, by):
        return tk.te.compute(x.shape, lambda i: x[i] * by)

    assert module.stretch(2) == 6
