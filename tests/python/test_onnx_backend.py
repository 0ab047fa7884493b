"""`tensorkiln.onnx_backend`, beyond what ONNX's own runner asks of it."""

import subprocess
import sys

import numpy as np
import onnx
from onnx import helper
from onnx_text import f32, model
from tensor_support import raises

from tensorkiln import onnx_backend as backend

SCALED = model("g (float[2] w, float[2] x) => (float y, float x, float y) { y = Mul(x, w) }", w=f32([2, 3]))


def test_inputs_come_by_position_or_by_name():
    prepared, x, w = backend.prepare(SCALED), f32([1, 1]), f32([5, 7])
    for inputs, y in [(x, [2, 3]), ([x], [2, 3]), ((w, x), [5, 7]), ({"x": x, "w": w}, [5, 7])]:
        outputs = prepared.run(inputs)
        assert [output.tolist() for output in outputs] == [y, [1, 1], y]
        assert isinstance(outputs["y"], np.ndarray)
    with raises(ValueError, "got 3 inputs, expected 2: w, x"):
        prepared.run([x, x, x])


def test_a_model_may_be_a_file_and_options_reach_the_compiler(tmp_path):
    onnx.save(SCALED, tmp_path / "m.onnx")
    assert [y.tolist() for y in backend.run_model(tmp_path / "m.onnx", [f32([1, 2])], outputs=["y"])] == [
        [2, 6]
    ]


def test_one_node_runs_as_of_an_opset():
    clip = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert backend.run_node(clip, [f32([1, 5]), np.float32(3)]).y.tolist() == [1, 3]
    softmax, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2))
    assert backend.run_node(softmax, [x])[0].max() == 0.5
    assert backend.run_node(softmax, [x], opset_version=11)[0].max() == 0.25


def test_it_says_what_it_supports():
    assert [backend.supports_device(name) for name in ("CPU", "CPU:0", "CPU:1", "TPU")] == [
        True,
        True,
        False,
        False,
    ]
    assert backend.is_compatible(SCALED)
    assert not backend.is_compatible(SCALED, "TPU")
    assert not backend.is_compatible(model("g (float[2] x) => (float y) { y = local.Unknown(x) }"))


def test_importing_the_package_does_not_import_onnx():
    subprocess.run(
        [sys.executable, "-c", "import sys, tensorkiln; assert 'onnx' not in sys.modules"], check=True
    )
