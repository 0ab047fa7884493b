"""A file of another kind is named for what it is, and a .kiln file never passes for an ONNX model."""

import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_text import f32, model
from tensor_support import raises

import tensorkiln as tk
from tensorkiln import onnx_backend, ort

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def safetensors(header_bytes):
    return struct.pack("<Q", header_bytes) + b'{"weight":{}}'.ljust(header_bytes)


WRONG = {
    "lfs": (LFS, "is a Git LFS pointer"),
    "zip": (b"PK\x03\x04\x00\x00\x08\x08archive/data.pkl", "is a zip archive, such as a PyTorch checkpoint"),
    "pickle": (pickle.dumps({"weight": 1}, 5), "is a Python pickle"),
    "gguf": (b"GGUF\3\0\0\0", "is a GGUF file"),
    "html": (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "is an HTML page"),
    "json": (b'{"irVersion": "9"}', "is text"),
    "gzip": (gzip.compress(b"model", mtime=0), "is a gzip archive"),
    "safetensors": (safetensors(64), "is a safetensors file"),
    "safetensors like onnx": (safetensors(0x0908), "is a safetensors file"),
    "safetensors like a pickle": (safetensors(0x0280), "is a safetensors file"),
}


@pytest.mark.parametrize("name", ["m.onnx", "m.kiln"])
@pytest.mark.parametrize(("content", "message"), WRONG.values(), ids=WRONG)
def test_it_is_named_by_every_way_in(cli, name, content, message):
    Path(name).write_bytes(content)
    for read in tk.compile, tk.load, tk.Graph.load, tk.Graph.from_onnx, ort.InferenceSession:
        with raises(ValueError, f"{name}' .*{message}"):
            read(name)
    for read in tk.compile, tk.load:
        with raises(ValueError, message):
            read(content)
    assert message in cli.error(f"run {name}")


def test_a_pointer_is_not_read_as_weights(tmp_path):
    source = model("g (float[4] x) => (float y) { y = Mul(x, w) }", w=np.ones(4, np.float32))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    (tmp_path / "data").write_bytes(LFS)
    with raises(ValueError, "'data', is a Git LFS pointer"):
        tk.compile(tmp_path / "m.onnx")


def test_only_its_name_makes_a_file_a_kiln_file(cli):
    tk.compile(model("g (float[n] x) => (float y) { y = Neg(x) }")).save("m.kiln")
    content = Path("m.kiln").read_bytes()
    names = ["m.onnx", "upload", "m.kiln.onnx"]
    for name in names:
        Path(name).write_bytes(content)
        assert "it is a .kiln file" in cli.error(f"run {name}")
        assert tk.load(name)(f32([1])).item() == -1
    for source in content, *names:
        for read in tk.compile, tk.Graph.from_onnx, ort.InferenceSession, onnx_backend.prepare:
            with raises(ValueError, r"not an ONNX model: it is a \.kiln file"):
                read(source)
    for read in tk.Graph.from_onnx, onnx_backend.prepare:
        with raises(ValueError, r"a \.kiln file"):
            read("m.kiln")
    assert tk.compile("m.kiln")(f32([1])).item() == -1
