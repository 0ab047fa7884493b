"""Editing a `tk.Graph`."""

import copy
import gc

import numpy as np
import pytest
from onnx_text import assert_same, counting, model, run

import tensorkiln as tk

X = counting(2, 3) - 2


@pytest.fixture
def graph():
    text = """g (float[n, 3] x, float[2, 3] other) => (float[] y) {
        [negate] a = Neg(x)
        [join] b = Concat <axis = 0> (a, a)
        [clip] y = Clip(b, low)
    }"""
    return tk.Graph.from_onnx(model(text, low=np.float32(0)))


def result(source):
    return run(source, x=X, other=X * 10)[0]


def test_inputs_and_attributes_are_changed_in_place(graph):
    before = tk.compile(graph)
    copies = [graph.clone(), copy.deepcopy(graph)]
    _, join, clip = graph.operators
    join.set_input("inputs[1]", "other")
    join.set_input(2, "x")
    assert clip.output_desc(0).shape == ("2*n + 2", 3)
    join.set_attribute("axis", 1)
    assert clip.output_desc(0).shape[1] == 9
    clip.set_input("min", None)
    clip.set_input("max", "low")
    assert_same(result(graph), np.minimum(np.concatenate([-X, X * 10, X], 1), 0))
    join.set_input(0, None)
    assert join.inputs == ["other", "x"]
    for unchanged in before, *copies:
        assert_same(result(unchanged), np.maximum(np.concatenate([-X, -X]), 0))


def test_an_operator_is_inserted_after_a_value(graph):
    doubled = graph.add_operator("Add", ["a", "a"])
    graph.replace_uses("a", doubled)
    assert doubled.inputs == ["a", "a"]
    graph.replace_uses("y", graph.add_operator("Neg", "y", outputs="z"))
    assert list(graph.outputs) == ["z"]
    assert_same(result(graph), -np.maximum(np.concatenate([-2 * X, -2 * X]), 0))


def test_handles_outlive_their_node_and_their_graph(graph):
    negate, join, _ = graph.operators
    graph.replace_uses(negate, "x")
    graph.remove(negate)
    graph.remove("other")
    assert_same(run(graph, x=X)[0], np.maximum(np.concatenate([X, X]), 0))
    for use in lambda: negate.input_desc(0), lambda: negate.set_input(0, "x"), lambda: graph.remove(negate):
        with pytest.raises(ValueError, match="'negate' was removed"):
            use()
    join = graph.clone().find("join")
    gc.collect()
    assert (negate.type, join.input_desc(0).name) == ("Neg", "x")


def test_edits_may_pass_through_a_graph_whose_types_disagree(graph):
    graph.set_input_desc("x", (5, 3), "int32")
    for ask in graph.check, lambda: graph.desc("y"), lambda: tk.compile(graph):
        with pytest.raises(tk.Error, match=r"Clip: .*input is i32\[10, 3\], min is f32\[\] \(node 'clip'\)"):
            ask()
    graph.find("clip").set_input("min", graph.add_constant("one", np.int32(1)))
    assert graph.outputs["y"] == tk.TensorDesc((10, 3), "int32", name="y")


def test_a_replacement_reaches_into_subgraphs():
    text = """g (bool c, float[2, 3] x) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] r) { r = Neg(x) },
                   else_branch = e () => (float[] s) { s = Abs(x) }>
    }"""
    graph = tk.Graph.from_onnx(model(text))
    with pytest.raises(ValueError, match="node 'y' reads it"):
        graph.remove("x")
    with pytest.raises(ValueError, match="has a 'r' of its own"):
        graph.replace_uses("x", graph.add_operator("Relu", "x", outputs="r"))
    graph.replace_uses("x", graph.add_operator("Add", ["x", "x"]))
    assert_same(run(graph, c=True, x=X)[0], -2 * X)


def another_graphs_node():
    other = tk.Graph()
    return other.add_operator("Neg", other.add_input("x", (2, 3)), outputs="a")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.add_operator("Conv2D", "x"), "no operator 'Conv2D'.*there is one in the domain 'ge'"),
        (lambda g: g.add_operator("Gelu", "x", version=13), "there is one in the domain '' from version 20"),
        (lambda g: g.add_operator("Add", ["x", "nothing"]), "the input B is 'nothing', which is not a value"),
        (lambda g: g.add_operator("Add", {"A": "x", "Q": "x"}), "no input 'Q'; its inputs are A, B"),
        (lambda g: g.add_operator("Add", "x"), "the input B is missing"),
        (lambda g: g.add_operator("Add", ["x", X]), "add_constant gives an array a name"),
        (lambda g: g.add_operator("Add", ["x", another_graphs_node()]), "in another graph"),
        (lambda g: g.add_operator("MatMul", ["other", "other"], name="mm"), r"A is f32\[2, 3\].*node 'mm'"),
        (lambda g: g.add_operator("Flatten", "x", {"axes": 1}), "'axes'.*its attributes are 'axis'"),
        (lambda g: g.add_operator("Neg", "x", name="join"), "already has a node named 'join'"),
        (lambda g: g.add_operator("Neg", "x", outputs="b"), "already has a value named 'b'"),
        (lambda g: g.add_operator("Neg", "x", outputs=2), "2 outputs, expected at most 1"),
        (lambda g: g.add_operator("Split", "x", outputs=2**40), "at most 65536 outputs"),
        (lambda g: g.add_input("low", (1,)), "already has a value named 'low'"),
        (lambda g: g.add_input("new", (-1,)), "give an unknown size a name"),
        (lambda g: g.add_input("new", (1,), format="NCHW"), "needs 4 axes"),
        (lambda g: g.add_input("new", (1,) * 40), "32"),
        (lambda g: g.add_constant("", 1), "needs a name"),
        (lambda g: g.set_input_desc("a", (1,)), "no input 'a'; it has 'x', 'other'"),
        (lambda g: g.set_outputs(["a", "nothing"]), "'nothing' is not an input"),
        (lambda g: g.set_outputs(["a", "a"]), "listed twice"),
        (lambda g: g.find("negate").set_input(0, "y"), "cannot read 'y', which is computed from it"),
        (lambda g: g.find("negate").set_input(0, None), "the input X is missing"),
        (lambda g: g.find("join").set_input(3, "x"), "no input 3"),
        (lambda g: g.find("join").set_attribute("axes", 1), "its attributes are 'axis'"),
        (lambda g: g.find("join").set_attribute("axes", None), "no attribute 'axes'; it has 'axis'"),
        (lambda g: g.replace_uses("a", "nothing"), "'nothing' is not an input"),
        (lambda g: g.remove(g.find("join")), "node 'clip' reads it"),
        (lambda g: g.remove(g.find("clip")), "it is an output of the graph"),
        (lambda g: g.remove("a"), "remove that operator instead"),
        (lambda g: g.remove(another_graphs_node()), "in another graph"),
    ],
)
def test_an_edit_that_fails_changes_nothing(graph, edit, message):
    before = graph.to_dot()
    with pytest.raises(tk.Error, match=message):
        edit(graph)
    assert graph.to_dot() == before
