"""`tensorkiln run --compare`, on models where the two runtimes really differ."""

import sys

import numpy as np
import onnx
import pytest
from small_models import affine, noise, parse

from tensorkiln._cli.compare import difference

# A cast from beyond an integer's range is undefined. Ours saturates, and ONNX Runtime's on x86 gives INT_MIN.
SATURATING = """g (float[3] x) => (float[3] fine, float[3] y) {
    fine = Relu(x)
    list = SequenceConstruct(fine)
    zero = Constant<value = int64 {0}>()
    same = SequenceAt(list, zero)
    [grow] large = Mul(same, factor)
    [narrow] whole = Cast<to = 6>(large)
    [widen] real = Cast<to = 1>(whole)
    [finish] y = Add(real, x)
}"""


@pytest.fixture
def saturating(cli):
    onnx.save(parse(SATURATING, factor=np.float32(1e9)), "cast.onnx")
    np.save("x", np.float32([1, 5, 2]))


def test_agreement(cli):
    onnx.save(affine(), "affine.onnx", save_as_external_data=True, location="weights")
    comparison = cli.json("run affine.onnx --compare")["comparison"]
    assert (comparison["agrees"], comparison["first_difference"]) == (True, None)
    assert comparison["outputs"]["y"]["error"] < 1e-5


def test_the_first_node_that_differs_is_named(cli, saturating):
    status, out, err = cli.attempt("run cast.onnx -i x.npy --compare -o out.npz")
    assert (status, err) == (
        1,
        "tensorkiln: error: the outputs differ from ONNX Runtime's, first at node 'narrow' (Cast)\n",
    )
    assert "fine  agrees" in out
    assert "in 'whole': 1 of 3 elements; at [1], 2147483647 against -2147483648" in out
    assert np.load("out.npz")["y"][1] == 2**31

    comparison = cli.json("run cast.onnx -i x.npy --compare", status=1)["comparison"]
    assert not comparison["agrees"]
    assert comparison["first_difference"]["node"] == "narrow"


def test_a_difference_that_only_fusion_makes(cli):
    """Fused with their sum, products are not rounded, and so do not quite cancel."""
    text = """g (float[2, 32] x) => (float[1, 32] y) {
        p = Mul(x, signed)
        q = ReduceSum(p, first)
        [amplify] r = Mul(q, huge)
        s = Softmax(r)
        y = Add(s, r)
    }"""
    constants = {"signed": np.float32([[0.3], [-0.3]]), "first": np.int64([0]), "huge": np.float32(1e12)}
    onnx.save(parse(text, **constants), "fused.onnx")
    np.save("x", np.full((2, 32), 0.7, np.float32))
    assert "first at node 'amplify'" in cli.error("run fused.onnx -i x.npy --compare")


def test_another_file_as_the_reference_and_a_tolerance(cli):
    text = """g (float[2, 4] x) => (float[2, 4] y) {
        a = MatMul(x, first)
        b = my.domain.Twice(a)
        [changed] c = MatMul(b, second)
        y = Neg(c)
    }
    <domain: "my.domain", opset_import: ["": 18]> Twice (x) => (y) { inner = Relu(x) y = Add(inner, x) }"""
    for name, scale in ("ours", 1), ("theirs", 1.01):
        model = parse(text, first=noise(4, 4), second=noise(4, 4) * np.float32(scale))
        onnx.save(model, f"{name}.onnx", save_as_external_data=True, location=name, size_threshold=0)
    assert "first at node 'changed' (MatMul)" in cli.error("run ours.onnx --reference theirs.onnx")
    assert "agrees" in cli("run ours.onnx --reference theirs.onnx --tolerance 0.02")


def test_without_onnx_runtime(cli, saturating, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in cli.error("run cast.onnx --compare")
    cli("run cast.onnx")


def test_a_model_that_onnx_runtime_cannot_run(cli):
    onnx.save(parse("g (complex64[2] x) => (complex64[2] y) { y = Neg(x) }"), "complex.onnx")
    assert "ONNX Runtime cannot run 'complex.onnx'" in cli.error("run complex.onnx --compare")


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        ([np.nan, np.inf, 1.0001], [np.nan, np.inf, 1.0], True),
        ([1e-7, 1.0], [0.0, 1.0], True),
        ([], [], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0], [np.nan], False),
        ([np.inf], [-np.inf], False),
        ([0.1], [0.0], False),
        ([-3e38, 1.0, 2.1], [-3e38, 1.0, 2.0], False),
        ([2**62], [2**62 + 1], False),
        (True, False, False),
        ([1.0], [[1.0]], False),
        ([1.0], [1], False),
    ],
)
def test_what_counts_as_a_difference(ours, theirs, agrees):
    assert difference(np.array(ours), np.array(theirs), 1e-3).agrees == agrees
