"""What is saved in a .kiln file comes back: graphs, and operators written as expressions."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from kiln_outsider import edit_manifest, manifest_of
from onnx import helper
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from random_graph_builder import assert_matches
from random_graphs import random_graph
from reports import launches

import tensorkiln as tk
from tensorkiln import te


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.kiln"


def reloaded(source, path):
    tk.Graph.from_onnx(source).save(path)
    return tk.Graph.load(path)


def with_operator(function, path, types="float[n,4] x", attributes=""):
    """The graph of one custom operator, loaded from a file that can only have it as an expression."""
    tk.custom_op("local", "Mine")(function)
    names = ", ".join(port.split()[-1] for port in types.split(", "))
    graph = tk.Graph.from_onnx(
        model(f"g ({types}) => (float y) {{ [mine] y = local.Mine{attributes}({names}) }}")
    )
    graph.save(path)
    edit_manifest(path, lambda manifest: setattr(manifest.nodes[0], "domain", "never.defined"))
    return graph, tk.Graph.load(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(15))
def test_a_random_graph_is_the_same_when_loaded(seed, path):
    builder, outputs = random_graph(seed)
    graph = reloaded(builder.model(outputs), path)
    results = tk.compile(graph).run({value.name: value.trials[1] for value in builder.inputs})
    for value in outputs:
        assert_matches(results[value.name].numpy(), value, 1)
    first = path.read_bytes()
    graph.save(path)
    assert path.read_bytes() == first


def test_attributes_of_every_kind_on_an_operator_that_is_not_defined(path):
    attributes = {
        "i": -(2**63),
        "f": -0.0,
        "s": "naïve",
        "e": "",
        "is": (0, -1),
        "fs": (1.5,),
        "ss": ("", "b"),
    }
    source = model("g (float[2] x) => (float y) { y = local.Unknown(x) }")
    source.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    (op,) = reloaded(source, path).operators
    assert (op.domain, op.type, repr(sorted(op.attributes.items()))) == (
        "local",
        "Unknown",
        repr(sorted(attributes.items())),
    )


@pytest.mark.parametrize(
    "dtype", [bool, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4, np.complex64]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_constants_of_any_type(dtype, shape, path):
    value = counting(6)[: np.prod(shape, dtype=int)].reshape(shape).astype(dtype)
    graph = tk.Graph()
    graph.set_outputs([graph.add_constant("c", value.T)])
    graph.save(path)
    assert_same(tk.Graph.load(path).constants["c"].numpy(), value.T)


def test_ranges_formats_and_defaults(path):
    graph = tk.Graph.from_onnx(
        model("g (float[n] x, float[2] w) => (float y) { y = Mul(x, w) }", w=f32([2, 3]))
    )
    blocked = tk.tensor(counting(1, 3, 2, 2)).to_format("NC1HWC0")
    image = tk.TensorDesc(
        ("batch", 3, 2, 2), "float16", format="NHWC", name="image", ranges={"batch": (1, 8)}
    )
    graph.add_input(image)
    graph.add_constant("blocked", blocked)
    graph.save(path)
    loaded = tk.Graph.load(path)
    assert loaded.desc("image") == image
    for kept in loaded.constants["blocked"], tk.compile(loaded, outputs=["blocked"])():
        assert_same(kept.to_format("NCHW").numpy(), counting(1, 3, 2, 2))
    assert run(tk.compile(loaded, outputs=["y"]), x=f32([1, 2]))[0].tolist() == [2, 6]


def test_types_that_wait_for_a_run_are_kept_as_declared_or_left_unsaid(path):
    source = model("g (int32[n] x, int64[1] axes) => (int32[a, b] y) { u = Unsqueeze(x, axes) y = Neg(u) }")
    graph = reloaded(source, path)
    assert [port.dtype for node in manifest_of(path).nodes for port in node.outputs] == ["", "int32"]
    assert tk.compile(graph).outputs == {"y": tk.TensorDesc(("a", "b"), "int32", name="y")}


def test_names_that_are_not_utf8_become_text(path):
    source = model("g (float[NN] XX) => (float YY) { [OO] YY = Add(XX, WW) }", WW=f32([1]))
    source.metadata_props.add(key="KK", value="VV")
    data = source.SerializeToString()
    for letter in b"NXYOWKV":
        data = data.replace(bytes([letter, letter]), bytes([letter, 0xE9]))
    graph = reloaded(data, path)
    assert dict(manifest_of(path).metadata) == graph.metadata == {r"K\xe9": r"V\xe9"}
    assert graph.find(r"O\xe9").output_desc(0) == tk.TensorDesc((r"N\xe9",), name=r"Y\xe9")
    assert tk.compile(data).run({r"X\xe9": f32([2])})[r"Y\xe9"].tolist() == [3]


def blur(x, *, weight=0.25):
    def at(i, j):
        return te.if_then_else(te.all(j >= 0, j < x.shape[1]), x[i, j], 0.0)

    return te.compute(x.shape, lambda i, j: x[i, j] + weight * (at(i, j - 1) + at(i, j + 1)))


def product(x):
    w, k = tk.tensor(noise(4, 40)), te.reduce_axis((0, 4))
    return tk.softmax(te.compute(x.shape, lambda i, j: te.sum(x[i, k] * x[0, k], axis=k) * j) @ w, axis=-1)


def argmax(x):
    def fold(a, b):
        return te.if_then_else(a[1] >= b[1], a[0], b[0]), te.if_then_else(a[1] >= b[1], a[1], b[1])

    reducer = te.comm_reducer(fold, lambda s, t: (te.const(-1, s), te.const(-np.inf, t)))
    k = te.reduce_axis((0, 4))
    return te.compute(x.shape[:1], lambda i: reducer((k, x[i, k]), axis=k))[0]


def running_sum(x):
    state = te.placeholder(x.shape)
    first = te.compute((1, 4), lambda _, j: x[0, j])
    return te.scan(first, te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j]), state)


def data_sized(x):
    count = te.compute((), lambda: te.abs(x[0, 0] * 20).astype("int64"))
    return te.compute((count,), lambda i: x[i % x.shape[0], te.abs(x[0, i % 4]).astype("int32")])


def complex_halves(x):
    return tk.abs(x.to(tk.float16).to(tk.complex64) * (1 + 2j))


OPERATORS = [blur, product, argmax, running_sum, data_sized, complex_halves]


@pytest.mark.parametrize("function", OPERATORS)
def test_a_custom_operator_is_saved_as_its_expression(function, path):
    original, loaded = map(tk.compile, with_operator(function, path))
    for rows in (1, 7):
        assert_same(run(loaded, x=noise(rows, 4))[0], run(original, x=noise(rows, 4))[0])
    assert [step["templates"] for step in launches(loaded)] == [
        step["templates"] for step in launches(original)
    ]

    tk.Graph.load(path).save(path)
    assert_same(run(path, x=noise(3, 4))[0], run(original, x=noise(3, 4))[0])


def kernel_calls(x):
    rows, boxes = tk.op("ArgMax", x, axis=1), tk.reshape(x, (1, -1, 4))
    return (
        *tk.op("TopK", x, [2]),
        tk.op("NonZero", x > 0),
        tk.op("Unique", rows),
        tk.op("Det", x[:2, :2]),
        tk.op("DFT", x[..., None], axis=1),
        tk.op("NonMaxSuppression", boxes, tk.reshape(x[:, 0], (1, 1, -1)), [2], [0.5]),
        tk.op("ScatterElements", x, rows, x[:, :1], axis=1),
        tk.op("ScatterElements", x, rows, x[:, :1], axis=1, reduction="add"),
    )


def graph_of_expressions():
    """What version1_expressions.kiln was saved from. That file is never written again."""
    graph, outputs = tk.Graph(), []
    x = graph.add_input("x", ("n", 4))
    for function, count in [
        (blur, 1),
        (argmax, 1),
        (running_sum, 1),
        (data_sized, 1),
        (complex_halves, 1),
        (kernel_calls, 9),
    ]:
        tk.custom_op("local", function.__name__)(function)
        outputs += graph.add_operator(function.__name__, x, domain="local", outputs=count).outputs
    graph.set_outputs(outputs)
    return graph


def test_expressions_of_format_version_1_keep_their_meaning():
    saved = tk.Graph.load(Path(__file__).with_name("version1_expressions.kiln"))
    for old, new in zip(run(saved, x=noise(5, 4)), run(graph_of_expressions(), x=noise(5, 4)), strict=True):
        assert_close(old, new)


def test_every_documented_operation_is_still_known(path):
    page = (Path(__file__).parents[2] / "docs" / "kiln-format.md").read_text("utf-8")
    rows = page.split("| `op` | Operands |")[1].split("\n\n")[0].splitlines()[2:]
    names = [name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert len(names) >= 60

    def is_known(name):
        with_operator(blur, path)
        edit_manifest(path, lambda manifest: setattr(scalars_of(manifest, "add")[0], "op", name))
        try:
            tk.Graph.load(path)
        except tk.Error as error:
            return "does not know" not in str(error)
        return True

    assert [name for name in [*names, "teleport"] if not is_known(name)] == ["teleport"]


def test_a_custom_operator_in_a_loop_loads_in_another_process(path):
    @tk.custom_op("local", "Shift")
    def shift(x, *, by=0.0):
        return te.compute(x.shape, lambda *i: x[i] + by)

    text = """g (float[n] x, int64 count) => (float y) {
        y = Loop(count, , x) <body = b (int64 i, bool more, float[n] a) => (bool more, float[n] c) {
            c = local.Shift<by = 1.5>(a)
        }>
    }"""
    reloaded(model(text), path)
    script = """if True:
        import sys, numpy as np, tensorkiln as tk
        print(tk.compile(tk.Graph.load(sys.argv[1]))(np.float32([1, 2]), np.array(3)).tolist())"""
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[5.5, 6.5]\n"


def test_the_attribute_of_a_loaded_expression_cannot_change(path):
    _, graph = with_operator(blur, path, attributes="<weight = 0.5>")
    assert run(graph, x=f32([[1, 0, 0, 0]]))[0].tolist() == [[1, 0.5, 0, 0]]
    with pytest.raises(ValueError, match=r"loaded as the expression for weight = 0\.5"):
        graph.operators[0].set_attribute("weight", 0.1)
        tk.compile(graph)


def scaled_graph(path):
    @tk.custom_op("local", "Scale")
    def scale(x, *, bias):
        return x * tk.tensor(counting(5000)) + bias

    graph = tk.Graph()
    x = graph.add_input("x", (5000,))
    graph.set_outputs(graph.add_operator("Scale", x, {"bias": np.ones(5000, np.float32)}, domain="local"))
    graph.save(path)
    return tk.Graph.load(path)


def test_nor_can_the_elements_of_a_tensor_attribute(path):
    graph = scaled_graph(path)
    graph.operators[0].set_attribute("bias", np.zeros(5000, np.float32))
    with pytest.raises(ValueError, match="loaded as the expression for bias"):
        tk.compile(graph)


def test_a_loaded_expression_does_not_need_its_file(path):
    graph = scaled_graph(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(run(graph, x=np.ones(5000, np.float32))[0], counting(5000) + 1)


def test_a_custom_operator_with_inputs_of_unknown_rank_is_not_saved(path):
    with pytest.raises(tk.Error, match="saved as its expression, which needs its inputs' types"):
        with_operator(blur, path, types="float[] x")
    assert not path.exists()


def scalars_of(manifest, op):
    steps = manifest.nodes[0].expression.cases[0].steps
    return [scalar for step in steps for scalar in step.compute.scalars if scalar.op == op]


def test_a_read_whose_guard_was_edited_away_is_caught(path):
    def read_always(manifest):
        for choice in scalars_of(manifest, "if_then_else"):
            choice.op = "select"

    with_operator(blur, path)
    edit_manifest(path, read_always)
    with pytest.raises(IndexError, match="out of range"):
        run(path, x=noise(2, 4))


@pytest.mark.parametrize(
    ("op", "field", "value", "message"),
    [
        ("read", "value", 99, "it refers to tensor 99"),
        ("read", "op", "teleport", "the operation 'teleport', which this release does not know"),
        ("read", "dtype", "int8", "does not give the dtype that it declares"),
        ("le", "op", "neg", "the wrong number of operands"),
        ("constant", "value", 2**40, "a constant does not fit its dtype"),
        ("constant", "op", "parameter", "a reducer's operand is used outside it"),
        ("parameter", "value", 7, "a reducer uses an operand that it does not have"),
        ("reduce", "value", 9, "a reduction is malformed"),
    ],
)
def test_an_expression_that_makes_no_sense(op, field, value, message, path):
    with_operator(argmax, path)
    assert scalars_of(manifest_of(path), op)
    edit_manifest(path, lambda manifest: setattr(scalars_of(manifest, op)[0], field, value))
    with pytest.raises(tk.Error, match=rf"{message}.*\(node 'mine'\)"):
        tk.Graph.load(path)
