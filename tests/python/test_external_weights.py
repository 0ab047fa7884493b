"""Weights in files of their own: in a cache that shares them, and of more than 2 GB."""

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, counting, model, run
from tensor_support import raises

import tensorkiln as tk


def external(name, shape, location, offset=0):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": 4 * np.prod(shape)}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def hugging_face_cache(root, shared):
    """The files named in `shared` are in the store that the cache's repositories have in common."""
    source = model("g (float[4] x) => (y) { y = Mul(x, w) }")
    source.graph.initializer.append(external("w", [4], "data"))
    snapshot = root / "models--a--b/snapshots/0123/onnx"
    for folder in [snapshot, root / "models--a--b/blobs", root / "blobs/mo", root / "blobs/da"]:
        folder.mkdir(parents=True)
    (root / "blobs/.huggingface-shared-blobs").write_text("1")
    for name, content in {"model.onnx": source.SerializeToString(), "data": counting(4).tobytes()}.items():
        blob = root / "models--a--b/blobs" / name
        if name in shared:
            blob.symlink_to(f"../../blobs/{name[:2]}/{name}")
        blob.write_bytes(content)
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize("shared", [["data"], ["model.onnx"], ["model.onnx", "data"]])
def test_a_cache_whose_blobs_are_links_too(shared, tmp_path):
    assert_same(run(hugging_face_cache(tmp_path, shared), x=counting(4))[0], counting(4) ** 2)


def test_a_blob_that_links_out_of_the_cache_is_refused(tmp_path):
    path = hugging_face_cache(tmp_path, ["data"])
    blob = tmp_path / "blobs/da/data"
    blob.symlink_to(blob.rename(tmp_path / "elsewhere"))
    with raises(ValueError, "is not inside the model's folder"):
        tk.compile(path)


@pytest.mark.models
@pytest.mark.parametrize("formula", ["Gather(w, ids)", "Gemm<transB = 1>(x, w)"])
def test_a_tensor_of_more_than_2_gb(formula, tmp_path):
    rows, width = 2**19 + 1000, 1024
    ids, offset = np.int64([0, 2**19 - 1, 2**19, rows - 1]), 2**32 + 4
    values = np.random.default_rng(0).integers(-3, 4, (4, width)).astype("float32")
    # The file is sparse: all but four rows are holes.
    with (tmp_path / "data").open("wb") as file:
        for row, content in zip(ids, values, strict=True):
            file.seek(offset + row * width * 4)
            file.write(content.tobytes())
    source = model(f"g (int64[4] ids, float[4, {width}] x) => (y) {{ y = {formula} }}")
    source.graph.initializer.append(external("w", [rows, width], "data", offset))
    onnx.save(source, tmp_path / "model.onnx")

    [y] = run(tmp_path / "model.onnx", ids=ids, x=values)
    if formula.startswith("Gather"):
        assert_same(y, values)
    else:
        wanted = np.zeros((4, rows), "float32")
        wanted[:, ids] = values @ values.T
        assert_same(y, wanted)
