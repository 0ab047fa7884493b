"""Convolution, pooling and resizing with seeded random attributes, against ONNX Runtime or the reference."""

import random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_text import assert_close, model, noise, run
from onnxruntime_oracle import session_of

import tensorkiln as tk

SEEDS = range(8)


def onnx_runtime(source, x):
    return session_of(source).run(None, {"x": x})


def reference(source, x):
    return ReferenceEvaluator(source).run(None, {"x": x})


def compare(node, channels, rank, constants, oracle, seed, opset=22, tolerance=1e-5):
    """Checks one program with symbolic sizes on two images, and one with fixed sizes."""
    types = [TensorProto.FLOAT, TensorProto.INT64]
    graph = helper.make_graph(
        [node],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", channels, *"dhw"[:rank]])],
        [helper.make_tensor_value_info(name, types[k], None) for k, name in enumerate(node.output)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    choose = random.Random(seed)
    images = [noise(n, channels, *(choose.randint(7, 10) for _ in range(rank)), seed=seed) for n in (1, 2)]
    symbolic, fixed = tk.compile(source), tk.compile(source, shapes={"x": images[1].shape})
    for program, x in [(symbolic, images[0]), (symbolic, images[1]), (fixed, images[1])]:
        for actual, expected in zip(run(program, x=x), oracle(source, x), strict=True):
            assert_close(actual, expected, tolerance)


def window(choose, rank):
    kernel = [choose.randint(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [choose.randint(1, 3) for _ in range(rank)]}
    if choose.random() < 0.3:
        return attributes | {"auto_pad": choose.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    dilations = [choose.randint(1, 3) for _ in range(rank)]
    return attributes | {"dilations": dilations, "pads": [choose.randrange(taps) for taps in kernel * 2]}


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    choose = random.Random(seed)
    rank, groups, inner, outer = (choose.randint(1, 3) for _ in range(4))
    attributes = window(choose, rank) | {"dilations": [choose.randint(1, 2)] * rank}
    constants = {"w": noise(groups * outer, inner, *attributes["kernel_shape"]), "b": noise(groups * outer)}
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"], group=groups, **attributes)
    # ONNX Runtime refuses to dilate under automatic padding.
    compare(
        node, groups * inner, rank, constants, reference if "auto_pad" in attributes else onnx_runtime, seed
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed):
    choose = random.Random(seed)
    rank, groups, inner, outer = (choose.randint(1, 2) for _ in range(4))
    attributes = window(choose, rank)
    if "auto_pad" in attributes:
        attributes["strides"] = list(map(min, attributes["strides"], attributes["kernel_shape"]))
    else:
        attributes["output_padding"] = [choose.randrange(stride) for stride in attributes["strides"]]
    constants = {"w": noise(groups * inner, outer, *attributes["kernel_shape"]), "b": noise(groups * outer)}
    node = helper.make_node("ConvTranspose", ["x", "w", "b"], ["y"], group=groups, **attributes)
    compare(node, groups * inner, rank, constants, onnx_runtime, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pooling(operator, seed):
    choose = random.Random(seed)
    rank = choose.randint(1, 3)
    attributes = window(choose, rank)
    if "auto_pad" in attributes:
        # ONNX Runtime shifts the windows where the formula for the padding comes out negative.
        attributes["strides"] = list(map(min, attributes["strides"], attributes["kernel_shape"]))
    else:
        attributes["ceil_mode"] = choose.randint(0, 1)
    attributes["storage_order" if operator == "MaxPool" else "count_include_pad"] = choose.randint(0, 1)
    node = helper.make_node(operator, ["x"], ["y", "at"] if operator == "MaxPool" else ["y"], **attributes)
    compare(node, 2, rank, {}, onnx_runtime, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, seed):
    choose = random.Random(f"{mode}{seed}")
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {"mode": mode, "coordinate_transformation_mode": choose.choice(transforms)}
    if mode == "nearest":
        attributes["nearest_mode"] = choose.choice(
            ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        )
    else:
        attributes["antialias"] = choose.randint(0, 1)
        attributes["exclude_outside"] = choose.randint(0, 1) if mode == "cubic" else 0
    scales = np.float32([1, 1, *choose.choices([0.25, 0.5, 0.75, 1, 1.5, 2, 3], k=2)])
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    compare(node, 2, 2, {"scales": scales}, onnx_runtime, seed)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("operator", "opset", "scale"), [("Upsample", 9, 2.5), ("Resize", 10, 0.7)])
def test_resizing_before_opset_11(operator, opset, scale, mode):
    node = helper.make_node(operator, ["x", "scales"], ["y"], mode=mode)
    compare(node, 1, 2, {"scales": np.float32([1, 1, 2, scale])}, onnx_runtime, 0, opset)


@pytest.mark.parametrize(
    "node",
    [
        "RoiAlign<output_height = 2, output_width = 3, sampling_ratio = 2>(x, boxes, images)",
        'RoiAlign<output_height = 3, output_width = 2, mode = "max">(x, boxes, images)',
        "MaxRoiPool<pooled_shape = [2, 3]>(x, rois)",
    ],
)
def test_regions_are_pooled_by_vectors_of_channels(node):
    rng = np.random.default_rng(0)
    corners, images = rng.uniform(0, 5, (40, 2)), rng.integers(0, 2, 40)
    boxes = np.hstack([corners, corners + rng.uniform(0, 5, corners.shape)]).astype(np.float32)
    rois = np.hstack([images[:, None], boxes]).astype(np.float32)
    fed = {"x": noise(2, 19, 7, 8), "boxes": boxes, "images": images, "rois": rois}
    source = model(
        "g (float[2,19,7,8] x, float[40,4] boxes, int64[40] images, float[40,5] rois) => (float[a,b,c,d] y)"
        f" {{ y = {node} }}",
        opset=21,
    )
    program = tk.compile(source)
    assert "reduction in" in program.explain() or "reduction across vectors" in program.explain()
    assert "with a transpose" in program.explain()
    assert_close(program.run(fed)["y"].numpy(), session_of(source).run(None, fed)[0])


def test_groups_of_a_symbolic_number_of_filters_are_a_contraction():
    source = model(
        "g (float[1,c,9,9] x, float[f,d,3,3] w) => (float[1,f,7,7] y) { y = Conv<group = 2>(x, w) }"
    )
    program, fed = tk.compile(source), {"x": noise(1, 6, 9, 9), "w": noise(10, 3, 3, 3)}
    assert ": contraction" in program.explain()
    assert_close(program.run(fed)["y"].numpy(), session_of(source).run(None, fed)[0])
