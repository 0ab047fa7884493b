"""`tensorkiln inspect`: its tables and its drawings."""

import re

import numpy as np
import onnx
import pytest
from small_models import affine, noise, parse, unsupported

LOOP = """g (float[n, 4] x, int64 count, float[n, 4] past)
    => (float[n, 4] y, int64[2, k] at, float[m, 4] present) {
    [start] a = Relu(x)
    [repeat] y = Loop<body = b (int64 i, bool go, float[n, 4] s) => (bool more, float[n, 4] t) {
        more = Identity(go)
        w = Constant<value = float[4] {1, 2, 3, 4}>()
        scaled = Mul(s, w)
        [step] t = Add(scaled, a)
    }>(count, , x)
    [find] at = NonZero(y)
    [keep] present = Concat<axis = 0>(past, x)
}"""


def drawn(text):
    """The lines of each node's label, and the edges as pairs of those."""
    labels = {n: tuple(label.split(r"\n")) for n, label in re.findall(r'  (n\d+) \[.*?label="(.*)"\]', text)}
    return set(labels.values()), {(labels[a], labels[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", text)}


def test_the_tables(cli):
    model = affine()
    onnx.helper.set_model_props(model, {"licence": "none"})
    onnx.save(model, "affine.onnx")
    assert cli("inspect affine.onnx").splitlines() == [
        "port    name  type",
        "input   x     float32[n, 64]",
        "input   b     float32[n, 48]",
        "output  z     float32[n, 48]",
        "output  y     float32[n, 48]",
        "",
        "operator  opset  nodes",
        "Add          18      1",
        "MatMul       18      1",
        "Relu         18      1",
        "total                3",
        "",
        "weight  type                size",
        "w       float32[64, 48]  12.3 kB",
        "total   3,072 float32    12.3 kB",
        "",
        "metadata  value",
        "licence   none",
    ]
    assert "output  z     float32[5, 48]" in cli("inspect affine.onnx --shape x=5,64")
    assert "computes 'product'" in cli("inspect affine.onnx --kernels")


def test_a_model_that_cannot_be_compiled(cli):
    onnx.save(unsupported(), "unsupported.onnx")
    out = cli("inspect unsupported.onnx")
    assert re.search(r"my.domain.Nicate +3 +1 +not supported", out)
    assert "output  z     float32[2]" in out
    assert re.search(r"cannot be compiled: .*Frob.*'first'", out)
    assert "Nicate" in cli("inspect unsupported.onnx --draw before")
    assert "Nicate" in cli.error("inspect unsupported.onnx --draw after")

    onnx.save(parse("g (float[] x) => (float[] y) { y = Add(x, z) z = Neg(y) }"), "cycle.onnx")
    result = cli.json("inspect cycle.onnx")
    assert result["inputs"] == {"x": {"dtype": "float32", "shape": None, "has_default": False}}
    assert result["outputs"] == {"y": {"dtype": None, "shape": None}}
    assert "cycle" in result["problem"]


def test_nested_graphs_are_counted(cli):
    onnx.save(parse(LOOP, big=np.zeros(100, np.int8)), "loop.onnx")
    result = cli.json("inspect loop.onnx")
    assert {"domain": "", "type": "Mul", "opset": 18, "nodes": 1, "supported": True} in result["operators"]
    assert [(weight["name"], weight["bytes"]) for weight in result["weights"]] == [
        ("big", 100),
        ("w.value", 16),
    ]
    assert result["problem"] is None


def test_drawings_before_and_after_fusion(cli):
    text = """g (float[8, 4] x) => (float[8, 4] y) {
        p = MatMul(x, w)
        q = Relu(p)
        r = Softmax<axis = 0>(q)
        y = Add(r, q)
    }"""
    onnx.save(parse(text, w=noise(4, 4)), "net.onnx")
    before = cli("inspect net.onnx --draw before")
    assert (("MatMul", "p"), ("Relu", "q")) in drawn(before)[1]
    assert "f32[8, 4]" in before

    nodes, edges = drawn(cli.json("inspect net.onnx --draw after")["drawing"])
    assert (("x",), ("0. kernel", "p", "q")) in edges
    assert {source[-1] for source, target in edges if target == ("y",)} == {"y"}
    steps = re.findall(r"(\d+)\. kernel .*\n +computes (.*)", cli("inspect net.onnx --kernels"))
    assert nodes - {("x",), ("y",)} == {(f"{n}. kernel", *re.findall("'(.*?)'", names)) for n, names in steps}


def test_a_drawing_of_a_loop_a_host_call_and_an_append(cli):
    onnx.save(parse(LOOP), "loop.onnx")
    text = cli("inspect loop.onnx --draw after")
    assert re.search(r'subgraph cluster0 \{\n  label="body";\n[^}]*step', text)
    edges = {(a[-1].split()[-1], b[-1].split()[-1]) for a, b in drawn(text)[1]}
    assert {("start", "step"), ("repeat", "step"), ("step", "repeat"), ("find", "at")} <= edges
    assert {("past", "update"), ("keep", "update"), ("update", "present")} <= edges


def test_structure_that_waits_for_a_run_has_no_kernels_to_draw(cli):
    onnx.save(
        parse("g (float[2, 3] x, int64[1] a) => (float[] y) { [sum] y = ReduceSum(x, a) }"), "late.onnx"
    )
    assert "axes of node 'sum'" in cli.error("inspect late.onnx --draw after")


@pytest.mark.parametrize("options", ["--kernels", "--draw before", "--draw after"])
def test_names_stay_text(cli, options):
    name = '[red]"]; evil [label="\\N\x1b[2J\x9b\n\u202e'
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    graph, node = model.graph, model.graph.node[0]
    graph.name = node.name = node.output[0] = graph.output[0].name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.helper.set_model_props(model, {name: name})
    onnx.save(model, "named.onnx")
    out = cli(f"inspect named.onnx {options}")
    assert "[red]" in out
    assert out.replace("\n", "").isprintable()
    if "draw" in options:
        skeleton = re.sub(r'"(\\.|[^"\\])*"', "TEXT", out).splitlines()[2:-1]
        assert [bool(re.fullmatch(r"  n\d( -> n\d)? \[[\w=, ]*label=TEXT\];", it)) for it in skeleton] == [
            True
        ] * 5
