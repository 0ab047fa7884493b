"""One model has many encodings in protobuf, and onnx.proto says what each field means beside the others."""

import random
import struct

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx_text import assert_same, counting, f32, model, run
from onnxruntime_oracle import session_of
from tensor_support import raises

import tensorkiln as tk
import tensorkiln.ort

VARINT, FIXED64, BYTES, GROUP_START, GROUP_END, FIXED32 = range(6)
X = f32([-1, 2])


def varint(number):
    number, encoded = number % 2**64, bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def field(tag, kind, payload=b""):
    return varint(tag << 3 | kind) + (varint(len(payload)) if kind == BYTES else b"") + payload


def scalar(descriptor, value):
    """Its wire type and its bytes."""
    if descriptor.type in (descriptor.TYPE_FLOAT, descriptor.TYPE_DOUBLE):
        single = descriptor.type == descriptor.TYPE_FLOAT
        return (FIXED32, struct.pack("<f", value)) if single else (FIXED64, struct.pack("<d", value))
    if isinstance(value, int):
        return VARINT, varint(value)
    return BYTES, value.encode() if isinstance(value, str) else value


def scrambled(message, choose):
    """Its fields as a list, in as odd a form as a parser must take for the same message."""
    unknown = field(19500, GROUP_START) + field(1, BYTES, b"inside") + field(19500, GROUP_END)
    runs = [[unknown], [field(1000, FIXED64, bytes(8))]]
    for descriptor, value in message.ListFields():
        tag, fields = descriptor.number, []
        if descriptor.message_type and descriptor.is_repeated:
            fields = [field(tag, BYTES, b"".join(scrambled(item, choose))) for item in value]
        elif descriptor.message_type:
            inner = scrambled(value, choose)
            cut = choose.randrange(len(inner))
            fields = [field(tag, BYTES, b"".join(part)) for part in (inner[:cut], inner[cut:])]
        elif descriptor.is_repeated:
            for kind, payload in (scalar(descriptor, item) for item in value):
                fields.append(field(tag, choose.choice([kind, BYTES]), payload))
        else:
            kind, payload = scalar(descriptor, value)
            stale = {VARINT: b"\1", FIXED32: b"AAAA", BYTES: b"stale"}[kind]
            fields = [field(tag, kind, stale), field(tag, kind, payload)]
        if descriptor.type != descriptor.TYPE_DOUBLE:
            fields.append(field(tag, FIXED64, bytes(8)))  # With another wire type it is an unknown field.
        runs.append(fields)
    result = []
    while runs := [fields for fields in runs if fields]:
        result.append(choose.choice(runs).pop(0))
    return result


def with_every_kind_of_message():
    source = model(
        """g (float[n, 2] x, bool c, float[2] given) => (float[n, 2] y, double[2] d, int64[2] i) {
            a = local.Twice<by = 0.25>(x)
            b = If(c) <then_branch = t () => (float[n, 2] r) { r = Add(a, typed) },
                       else_branch = e () => (float[n, 2] r) { r = Sub(a, sparse) }>
            k = Constant<value = float[2] {3, 4}>()
            l = Constant<value_floats = [5.0, 6.0]>()
            i = Constant<value_ints = [-7, 8]>()
            d = Identity(doubles)
            y = Sum(b, k, l, raw, given, sparse)
        }
        <domain: "local", opset_import: ["": 19]>
        Twice <by> (p) => (q) { q = LeakyRelu<alpha: float = @by>(p) }""",
        raw=f32([10, 20]),
        given=f32([100, 200]),
    )
    source.graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, [2], [0.5, 1.5]))
    source.graph.initializer.append(helper.make_tensor("doubles", TensorProto.DOUBLE, [2], [0.1, 0.2]))
    indices = helper.make_tensor("", TensorProto.INT64, [1], [1])
    values = numpy_helper.from_array(f32([9]), "sparse")
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    source.metadata_props.add(key="labels", value="cat")
    return source


@pytest.mark.parametrize("seed", range(4))
def test_any_encoding_of_a_model_is_that_model(seed):
    source = with_every_kind_of_message()
    data = b"".join(scrambled(source, random.Random(seed)))
    parsed = onnx.load_from_string(data)
    parsed.DiscardUnknownFields()
    assert parsed == source

    ours, theirs = tensorkiln.ort.InferenceSession(data), session_of(source)
    for flag in (True, False):
        feed = {"x": counting(3, 2) - 3, "c": np.array(flag)}
        for actual, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert_same(actual, wanted)
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = [[(p.name, p.type, p.shape) for p in getattr(s, ports)()] for s in (ours, theirs)]
        assert described[0] == described[1]
    assert ours.get_modelmeta().custom_metadata_map == {"labels": "cat"}


@pytest.mark.parametrize("ending", [field(9, GROUP_START), field(9, GROUP_END), b"\0\0", b"\x4e"])
def test_what_protobuf_cannot_parse_is_damage(ending):
    with raises(ValueError, "is cut off or damaged"):
        tk.compile(adder().SerializeToString() + ending)


def adder(**constants):
    return model("g (float[2] x) => (float[2] y) { y = Add(x, w) }", **constants)


def with_input_type(*parts):
    """A model whose input's TypeProto is those bytes."""
    source = model("g () => (float[] y) { y = Neg(x) }")
    port = field(1, BYTES, b"x") + b"".join(field(2, BYTES, part) for part in parts)
    return source.SerializeToString() + field(7, BYTES, field(11, BYTES, port))


def test_the_last_member_of_a_oneof_holds():
    def tensor_type(dimension):
        return field(1, BYTES, field(1, VARINT, b"\1") + field(2, BYTES, field(1, BYTES, dimension)))

    number, name, sequence = field(1, VARINT, b"\3"), field(2, BYTES, b"n"), field(4, BYTES)
    for parts, shape in [
        ([tensor_type(number + name)], ["n"]),
        ([tensor_type(name + number)], [3]),
        ([tensor_type(name), tensor_type(number)], ["n", 3]),
        ([tensor_type(name), sequence, tensor_type(number)], [3]),
    ]:
        data = with_input_type(*parts)
        assert list(tk.Graph.from_onnx(data).inputs["x"].shape) == shape
        assert tensorkiln.ort.InferenceSession(data).get_inputs()[0].shape == shape
    with raises(NotImplementedError, "an input of the type seq"):
        tk.compile(with_input_type(tensor_type(number), sequence))


def leaky(**fields):
    source = model("g (float[2] x) => (float[2] y) { y = LeakyRelu(x) }")
    source.graph.node[0].attribute.add(name="alpha", **fields)
    return source


@pytest.mark.parametrize(
    ("fields", "slope"),
    [
        ({"type": AttributeProto.FLOAT, "f": 0.5, "i": 3, "s": b"", "ints": [1], "t": {}, "g": {}}, 0.5),
        ({"type": AttributeProto.FLOAT, "i": 0}, 0),
        ({"type": AttributeProto.FLOAT, "f": 0.5, "ref_attr_name": "outer"}, 0.5),
        ({"f": 0.5, "i": 0}, 0.5),
    ],
)
def test_an_attribute_has_the_value_that_its_type_names(fields, slope):
    assert run(leaky(**fields), x=X)[0].tolist() == [-slope, 2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": AttributeProto.INT, "f": 0.5}, "has the type INT, but its value is of the type FLOAT"),
        ({"f": 0.5, "i": 1}, "has no type, and values of several"),
        ({"type": AttributeProto.FLOAT, "ref_attr_name": "outer"}, "it is not in a function"),
    ],
)
def test_an_attribute_whose_value_is_in_doubt_is_refused(fields, message):
    with raises(ValueError, message):
        tk.compile(leaky(**fields))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint64"])
def test_a_tensor_has_the_elements_in_the_field_for_its_type(dtype):
    source = model("g () => (y) { y = Identity(w) }")
    fields = {"float32": "float", "float64": "double", "int32": "int32", "int64": "int64", "uint64": "uint64"}
    elements = {f"{name}_data": [k, k] for k, name in enumerate(fields.values())}
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    source.graph.initializer.add(name="w", data_type=code, dims=[2], **elements)
    assert_same(run(source)[0], np.full(2, list(fields).index(dtype), dtype))


@pytest.mark.parametrize("imports", [[("", 13), ("", 11)], [("", 11), ("ai.onnx", 13)]])
def test_the_last_import_of_a_domain_holds(imports):
    source = model("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }")
    del source.opset_import[:]
    source.opset_import.extend(helper.make_opsetid(*entry) for entry in imports)
    x = np.zeros((1, 2, 2), "float32")
    assert_same(run(source, x=x)[0], session_of(source).run(None, {"x": x})[0])


@pytest.mark.parametrize(("domain", "type"), [("com.microsoft", "Gelu"), ("ge", "Relu")])
def test_a_version_of_a_domain_from_the_future_is_refused(domain, type):
    source = model(f"g (float[2] x) => (float[2] y) {{ y = {domain}.{type}(x) }}")
    source.opset_import.append(helper.make_opsetid(domain, 2))
    with raises(NotImplementedError, f"version 2 of the domain '{domain}'"):
        tk.compile(source)


def test_the_last_entry_with_a_key_holds_and_a_length_of_zero_is_none(tmp_path):
    counting(6).tofile(tmp_path / "w.bin")
    source = adder()
    weight = source.graph.initializer.add(name="w", data_type=1, dims=[2], data_location=TensorProto.EXTERNAL)
    entries = [("location", "w.bin"), ("length", "4"), ("offset", "4"), ("offset", "16"), ("length", "0")]
    for key, value in entries:
        weight.external_data.add(key=key, value=value)
        source.metadata_props.add(key=key, value=value)
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    assert_same(run(tmp_path / "m.onnx", x=X)[0], X + f32([4, 5]))
    assert tk.Graph.from_onnx(tmp_path / "m.onnx").metadata["offset"] == "16"


@pytest.mark.parametrize("kinds", ["dense dense", "dense sparse", "dense node", "node node"])
def test_the_last_constant_with_a_name_holds(kinds):
    source = adder()
    for k, kind in enumerate(kinds.split()):
        tensor = numpy_helper.from_array(f32([10, 20]) * (k + 1), "w")
        if kind == "dense":
            source.graph.initializer.append(tensor)
        elif kind == "sparse":
            indices = numpy_helper.from_array(np.int64([0, 1]))
            source.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, indices, [2]))
        else:
            source.graph.node.insert(
                len(source.graph.node) - 1, helper.make_node("Constant", [], ["w"], value=tensor)
            )
    assert run(source, x=X)[0].tolist() == session_of(source).run(None, {"x": X})[0].tolist() == [19, 42]


@pytest.mark.parametrize("place", ["initializer", "default", "node"])
def test_a_constant_may_have_strings(place, tmp_path):
    source = model("g (float[2] x) => (float[2] y) { y = Neg(x)  label = Identity(names) }")
    names = helper.make_tensor("names", TensorProto.STRING, [2], [b"cat", b"dog"])
    if place == "node":
        source.graph.node.insert(0, helper.make_node("Constant", [], ["names"], value=names))
    else:
        source.graph.initializer.append(names)
    if place == "default":
        source.graph.input.append(helper.make_tensor_value_info("names", TensorProto.STRING, [2]))
    assert_same(tensorkiln.ort.InferenceSession(source.SerializeToString()).run(None, {"x": X})[0], -X)
    tk.Graph.from_onnx(source).save(tmp_path / "saved.kiln")
    assert_same(run(tmp_path / "saved.kiln", x=X)[0], -X)
    assert tk.compile(tmp_path / "saved.kiln", outputs=["label"])().tolist() == ["cat", "dog"]


def test_a_damaged_initializer_matters_only_if_something_reads_it():
    text = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] r) { r = Neg(x) },
        else_branch = e () => (float[2] r) { r = Neg(%s) }> }"""
    unread, read = model(text % "x"), model(text % "short")
    for source in (unread, read):
        source.graph.initializer.add(name="short", data_type=1, dims=[2], raw_data=bytes(4))
        source.graph.initializer.add(name="lost", data_type=1, dims=[2], data_location=TensorProto.EXTERNAL)
    assert_same(run(unread, x=X, c=True)[0], -X)
    with raises(ValueError, "tensor 'short': it has 4 bytes of data"):
        tk.compile(read)
