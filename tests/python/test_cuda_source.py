"""The CUDA dialect compiles with NVRTC, which needs no GPU, and its contractions spill no registers."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_text import model
from reports import launches, uses
from test_models import exported, small

from bench import corpus
from tensorkiln import _core

ARCHITECTURES = [80, 90]


def compiled_kernels(source, architecture, **options):
    """The report, after checking what the assembler said of each kernel."""
    result = _core._report_for_cuda(source, architecture, **options)
    assert result["target"] == f"sm_{architecture}"
    assert len({launch["kernel"] for launch in launches(result)}) == result["kernels"]
    assert all(launch["registers"] > 0 for launch in launches(result))
    for launch in launches(result, "contraction"):
        assert (launch["spilled_bytes"], launch["stack_bytes"]) == (0, 0), launch
    return result


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("dtype", ["float", "float16", "double", "int32"])
@pytest.mark.parametrize("sizes", [("2048", "1024", "2048"), ("49", "2048", "512"), ("m", "k", "n")])
def test_a_product_spills_nothing(sizes, dtype, architecture):
    m, k, n = sizes
    product = model(f"g ({dtype}[{m}, {k}] a, {dtype}[{k}, {n}] b) => ({dtype} y) {{ y = MatMul(a, b) }}")
    kernels = compiled_kernels(product.SerializeToString(), architecture)
    assert uses(launches(kernels)[0], "contraction")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_template_compiles(architecture):
    layers = model(
        """g (float[n, 16, 20, 20] x, int64[n] ids) => (float y, int64 best, float16 half) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
            y = Softmax(p)
            row = Gather(w, ids)
            best = ArgMax<axis = 1>(row)
            e = Erf(c)
            half = Cast<to = 10>(e)
        }""",
        w=np.random.default_rng(0).standard_normal((32, 16, 3, 3), np.float32),
    )
    kernels = compiled_kernels(layers.SerializeToString(), architecture)
    for template in ["contraction", "reduction_in_group", "row_subgroups", "transpose"]:
        assert launches(kernels, template), template


def test_no_name_from_a_model_reaches_the_source(monkeypatch, capfd):
    table, ids, size, node = (f'{name} */ "); #error\n' for name in ["TABLE", "IDS", "SIZE", "NODE"])
    graph = helper.make_graph(
        [helper.make_node("Gather", [table, ids], ["y"], name=node)],
        "g",
        [
            helper.make_tensor_value_info(table, TensorProto.FLOAT, [size, 8]),
            helper.make_tensor_value_info(ids, TensorProto.INT64, [5]),
        ],
        [helper.make_empty_tensor_value_info("y")],
    )
    monkeypatch.setenv("TENSORKILN_DUMP", "source")
    compiled_kernels(helper.make_model(graph).SerializeToString(), 90)
    source = capfd.readouterr().err
    assert "__global__" in source
    assert not re.search("TABLE|IDS|SIZE|NODE|#error", source)


@pytest.mark.torch
@pytest.mark.parametrize(("family", "architecture"), [("bert", 80), ("efficientnet", 90)])
def test_a_small_model_compiles(family, architecture, tmp_path):
    kernels = compiled_kernels(exported(small(family), tmp_path).path.read_bytes(), architecture)
    assert launches(kernels, "contraction")


@pytest.mark.models
@pytest.mark.parametrize("name", corpus.EXPORTED)
def test_a_full_size_model_compiles(name):
    full = corpus.load(name, corpus.default_folder())
    source, shapes = full.path.read_bytes(), {port: x.shape for port, x in full.inputs.items()}
    for architecture in ARCHITECTURES:
        for options in ({}, {"shapes": shapes}):
            kernels = compiled_kernels(source, architecture, **options)
            assert launches(kernels, "contraction")
