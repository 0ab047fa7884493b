"""What a compiled model keeps in memory."""

from pathlib import Path

import onnx
from onnx_text import model, noise

import tensorkiln as tk


def test_no_file_stays_mapped(tmp_path):
    text = "g (float[n, 1024] x) => (float[n, 1024] y) { y = MatMul(x, w) }"
    onnx.save(model(text, w=noise(1024, 1024)), tmp_path / "model.onnx")
    compiled = tk.compile(tmp_path / "model.onnx")
    compiled.save(tmp_path / "model.kiln")
    loaded = tk.load(tmp_path / "model.kiln")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert loaded.inputs == compiled.inputs
