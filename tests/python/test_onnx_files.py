"""Files as people have them, and files that are wrong: each gives the right result or one clear error."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_text import assert_same, counting, f32, model, run

import tensorkiln as tk


def scaler():
    return model("g (float[n,4] x) => (float y) { y = Mul(x, w) }", w=counting(4))


def with_external_weights(folder, location, **entries):
    source = scaler()
    weights = source.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(source.SerializeToString())
    return folder / "model.onnx"


def assert_scales(source):
    assert_same(run(source, x=counting(2, 4))[0], counting(2, 4) * counting(4))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (bytes(64), "is not an ONNX model"),
    ],
)
def test_a_file_that_is_not_a_model_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=f"net.onnx' .*{message}.*; expected a"):
        tk.compile(tmp_path / "net.onnx")


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"net\.onnx' does not exist; expected an ONNX model"):
        tk.compile(tmp_path / "net.onnx")
    with pytest.raises(ValueError, match="is a directory; expected an ONNX model"):
        tk.compile(tmp_path)


def test_a_model_cut_off_anywhere_says_so():
    source = scaler()
    del source.opset_import[1:]
    whole = source.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(ValueError, match="is cut off or damaged"):
            tk.compile(whole[:length])


def test_damaged_bytes_compile_or_raise():
    whole, choose, refused = scaler().SerializeToString(), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[choose.randrange(len(whole))] = choose.randrange(128)
        refused += 1
        with contextlib.suppress(tk.Error):
            tk.compile(bytes(damaged))
            refused -= 1
    assert 0 < refused < 200


def test_external_weights_at_an_odd_offset(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"abc" + counting(4).tobytes() + b"de")
    assert_scales(with_external_weights(tmp_path, "w.bin", offset=3, length=16))


def test_a_hugging_face_cache_of_links(tmp_path):
    blob = with_external_weights(tmp_path / "blobs", "model.onnx_data").rename(tmp_path / "blobs/1f")
    (tmp_path / "blobs/2e").write_bytes(counting(4).tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(blob)
    (tmp_path / "snapshot/model.onnx_data").symlink_to("../blobs/2e")
    assert_scales(tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize("location", ["../w.bin", "inner/../../w.bin", "{absolute}", "link.bin", ""])
def test_weights_outside_the_folder_are_refused(tmp_path, location):
    (tmp_path / "w.bin").write_bytes(counting(4).tobytes())
    path = with_external_weights(tmp_path / "model", location.format(absolute=tmp_path / "w.bin"))
    (tmp_path / "model/link.bin").symlink_to("../w.bin")
    with pytest.raises(ValueError, match=r"tensor 'w': .* is not inside the model's folder"):
        tk.compile(path)


def test_external_weights_that_are_missing_or_short(tmp_path):
    path = with_external_weights(tmp_path, "w.bin")
    with pytest.raises(FileNotFoundError, match=r"w\.bin' does not exist"):
        tk.compile(path)
    (tmp_path / "w.bin").write_bytes(bytes(15))
    with pytest.raises(ValueError, match=r"needs 16 bytes at offset 0 of 'w\.bin', which is cut off at 15"):
        tk.compile(path)
    with pytest.raises(ValueError, match="give the model's path"):
        tk.compile(path.read_bytes())


@pytest.mark.parametrize(
    ("dims", "message"),
    [([5], r"16 bytes of data, but f32\[5\] needs 20"), ([-4], "negative size"), ([2**62, 4], "overflows")],
)
def test_weights_that_do_not_fit_their_shape(dims, message):
    source = scaler()
    source.graph.initializer[0].dims[:] = dims
    with pytest.raises(tk.Error, match=f"tensor 'w': .*{message}"):
        tk.compile(source)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"]
)
def test_weights_in_typed_fields(dtype):
    values = np.array([0, 1, -3]).astype(dtype)
    source = model("g () => (float y) { y = Identity(w) }")
    source.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [3], values)
    )
    assert_same(run(source)[0], values)


def test_nodes_in_any_order():
    text = "g (float[2] x) => (float y) { y = Sub(b, a)\n b = Mul(a, a)\n a = Neg(x) }"
    assert run(model(text), x=f32([2, 3]))[0].tolist() == [6, 12]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)\n y = Neg(a)", "the graph has a cycle"),
        ("y = Neg(x)\n y = Abs(x)", "the value 'y' is defined twice"),
        ("y = Add(x, ghost)", "Add: it reads 'ghost', which is not an input"),
        ("z = Neg(x)", "the output 'y' is not"),
        ("y = Add(x)", "Add: the input B is missing"),
        ("y = Neg(x, x)", "Neg: it has 2 inputs, expected at most 1"),
        ("y = Softmax<axis = 3>(x)", r"Softmax: axis 3 is out of range for 1 axes: input is f32\[2\]"),
        ("y = Softmax<axis = 0.5>(x)", "the attribute 'axis' is a float, expected an integer"),
        ("y = Relu<leak = 1>(x)", r"Relu \(opset 19\) with the attribute 'leak' at node 'y'"),
        ("n = Shape(x)\n y = Add(x, n)", r"A and B must have the same dtype: A is f32\[2\], B is i64\[1\]"),
    ],
)
def test_a_malformed_graph(nodes, message):
    with pytest.raises(tk.Error, match=message):
        tk.compile(model(f"g (float[2] x) => (float y) {{ {nodes} }}"))


def test_unsupported_operators_are_listed_together_and_can_be_cut_off():
    source = model("""g (float[2] x) => (float y) {
        a = Neg(x)
        [first] b = Frobnicate(a)
        [second] c = local.Twist(b)
        [third] y = Frobnicate(c)
    }""")
    listing = r"Frobnicate \(opset 19\) at nodes 'first', 'third'; local.Twist \(opset 1\) at node 'second'"
    with pytest.raises(NotImplementedError, match=listing):
        tk.compile(source)
    assert run(tk.compile(source, outputs=["a"]), x=f32([1, 2]))[0].tolist() == [-1, -2]


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(NotImplementedError, match="it uses ONNX opset 99"):
        tk.compile(model("g (float[2] x) => (float y) { y = Neg(x) }", opset=99))


def test_unnamed_sizes_are_independent():
    source = model("g (float[?,?,a,a,a] x) => (int64 y) { y = Shape(x) }")
    for dim, name in zip(
        source.graph.input[0].type.tensor_type.shape.dim[2:], ["?", "?", "x.0"], strict=True
    ):
        dim.dim_param = name
    assert run(source, x=counting(1, 2, 3, 4, 5))[0].tolist() == [1, 2, 3, 4, 5]


def test_declared_shapes_of_values_are_only_hints():
    source = model("g (float[n] x) => (float[7,7] y) <float[9] a> { a = Neg(x)\n y = Neg(a) }")
    assert_same(run(source, x=counting(3))[0], counting(3))


def calling_functions(calls):
    """A model that calls f0, where function k calls those in `calls[k]`, one after the other."""
    source = model("g (float[2] x) => (float y) { y = local.f0(x) }")
    for k, callees in enumerate(calls):
        nodes = [
            helper.make_node(f"f{c}", [f"v{i}"], [f"v{i + 1}"], domain="local") for i, c in enumerate(callees)
        ]
        source.functions.append(helper.make_function("local", f"f{k}", ["v0"], [f"v{len(nodes)}"], nodes, []))
    return source


def test_functions_without_end_are_refused():
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        tk.compile(calling_functions([[k + 1] for k in range(70)] + [[]]))
    with pytest.raises(ValueError, match="its functions expand past the limit"):
        tk.compile(calling_functions([[k + 1, k + 1] for k in range(40)] + [[]]))


def test_graphs_nested_without_end_are_refused():
    def field(tag, payload):
        size, prefix = len(payload), bytearray([tag << 3 | 2])
        while size >= 128:
            prefix.append(size & 127 | 128)
            size >>= 7
        return bytes([*prefix, size]) + payload

    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    header = onnx.ModelProto(ir_version=9, opset_import=[helper.make_opsetid("", 19)]).SerializeToString()
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        tk.compile(header + field(7, graph))
