"""Reading and building a `tk.Graph`."""

import re
import threading

import numpy as np
import onnx
import pytest
from onnx_text import assert_close, assert_same, counting, model, noise, run

import tensorkiln as tk


def halves():
    result = model(
        """g (float[n, 3, 8, 8] x, float[n, 2, 6, 6] skip) => (float[] left, float[] right) {
            [conv] features = Conv <strides = [1, 1]> (x, w)
            [join] joined = Concat <axis = 1> (features, skip)
            [cut] left, right = Split <axis = 1, num_outputs = 2> (joined)
        }""",
        w=noise(4, 3, 3, 3),
    )
    onnx.helper.set_model_props(result, {"author": "a test"})
    return result


def test_an_onnx_model_is_read_with_its_ports_described():
    graph = tk.Graph.from_onnx(halves())
    conv, join, cut = graph.operators
    assert (graph.name, graph.metadata, list(graph.constants)) == ("g", {"author": "a test"}, ["w"])
    assert (conv.name, conv.type, conv.domain, conv.version) == ("conv", "Conv", "", 19)
    assert conv.attributes == {"strides": (1, 1)}
    assert conv.input_ports == {"X": "required", "W": "required", "B": "optional"}
    assert (conv.inputs, cut.outputs, cut.output_ports) == (
        ["x", "w"],
        ["left", "right"],
        {"outputs": "dynamic"},
    )
    assert conv.input_desc("W") == conv.input_desc(1) == tk.TensorDesc((4, 3, 3, 3), name="w")
    assert conv.output_desc("Y") == join.dynamic_input_desc("inputs", 0) == join.input_desc("inputs[0]")
    assert join.dynamic_input_desc("inputs", 1) == graph.inputs["skip"]
    assert (
        cut.dynamic_output_desc("outputs", 1)
        == graph.outputs["right"]
        == tk.TensorDesc(("n", 3, 6, 6), name="right")
    )
    assert graph.find("join") == join != cut
    assert len({*graph.operators, *graph.operators}) == 3


@pytest.mark.parametrize(
    ("ask", "kind", "message"),
    [
        (
            lambda conv, _: conv.input_desc("x"),
            ValueError,
            r"no input 'x'; its inputs are X, W, B \(left out\) \(node 'conv'",
        ),
        (lambda conv, _: conv.input_desc("B"), ValueError, "nothing on its input 'B'"),
        (lambda conv, _: conv.output_desc(1), IndexError, "no output 1; its outputs are Y"),
        (lambda conv, _: conv.input_desc(-1), IndexError, "no input -1"),
        (lambda conv, _: conv.input_desc(None), TypeError, "NoneType"),
        (lambda conv, _: conv.dynamic_input_desc("X", 0), ValueError, "no dynamic input 'X'"),
        (lambda _, join: join.input_desc("inputs"), ValueError, "needs an index"),
        (lambda _, join: join.dynamic_input_desc("inputs", 2), IndexError, r"are inputs\[0\], inputs\[1\] "),
    ],
)
def test_an_unknown_port_is_an_error_that_lists_the_real_ones(ask, kind, message):
    with pytest.raises(kind, match=message) as caught:
        ask(*tk.Graph.from_onnx(halves()).operators[:2])
    assert isinstance(caught.value, tk.Error)


def test_a_graph_needs_neither_its_file_nor_its_bytes(tmp_path):
    inputs = {"x": noise(2, 3, 8, 8), "skip": noise(2, 2, 6, 6)}
    data = bytearray(halves().SerializeToString())
    (tmp_path / "m.onnx").write_bytes(data)
    tk.Graph.from_onnx(halves()).save(tmp_path / "m.kiln")
    graphs = [
        tk.Graph.from_onnx(data),
        tk.Graph.from_onnx(tmp_path / "m.onnx"),
        tk.Graph.load(tmp_path / "m.kiln"),
    ]
    data[:] = bytes(len(data))
    for path in tmp_path.glob("m.*"):
        path.write_bytes(b"")
    for graph in graphs:
        assert graph.metadata == {"author": "a test"}
        assert_same(run(graph, **inputs), np.array(run(halves(), **inputs)))
        with pytest.raises(ValueError, match="read-only"):
            graph.constants["w"][0] = 0


def test_inference_goes_as_far_as_it_can():
    graph = tk.Graph.from_onnx(
        model("""g (float[n, 4] x) => (float[] y, float[] z) {
            a = Relu(x)
            [odd] b = local.Unknown(a)
            y = Neg(b)
            z = Transpose(a)
        }""")
    )
    odd = graph.find("odd")
    assert (odd.input_desc(0).shape, odd.input_ports) == (("n", 4), {})
    assert graph.outputs == {"y": None, "z": tk.TensorDesc((4, "n"), name="z")}
    for ask in lambda: graph.desc("y"), lambda: odd.output_desc(0), graph.check:
        with pytest.raises(NotImplementedError, match=r"local\.Unknown.*'odd'"):
            ask()
    graph.replace_uses("b", "a")
    graph.remove(odd)
    assert_same(run(graph, x=counting(2, 4))[0], -counting(2, 4))


def test_a_graph_is_built_by_position_and_by_port_name():
    w, bias, x = noise(4, 6), noise(6, seed=1), noise(5, 4, seed=2)
    graph = tk.Graph("built")
    assert graph.add_input("x", ("n", 4)) == "x"
    weights = w.copy()
    product = graph.add_operator(
        "Gemm", {"B": graph.add_constant("w", weights), "A": "x", "C": graph.add_constant("b", bias)}
    )
    weights[:] = 0
    capped = graph.add_operator("Clip", [product, None, graph.add_constant("top", np.float32(0.5))])
    parts = graph.add_operator("Split", capped, {"axis": 1}, outputs=3, name="parts")
    assert parts.outputs == ["parts:0", "parts:1", "parts:2"]
    joined = graph.add_operator("Concat", {"inputs": parts.outputs[::-2]}, {"axis": 0}, outputs="y")
    assert (capped.inputs, joined.output_desc(0).shape) == (["Gemm_0", None, "top"], ("2*n", 2))
    graph.set_outputs(joined)
    expected = np.minimum(x @ w + bias, 0.5)
    assert_close(run(graph, x=x)[0], np.concatenate([expected[:, 4:], expected[:, :2]]))


def test_the_version_chooses_the_meaning():
    graph = tk.Graph()
    graph.add_input(tk.TensorDesc((2, 3, 4), name="x"))
    graph.set_outputs([graph.add_operator("Softmax", "x", version=11), graph.add_operator("Softmax", "x")])
    old, new = run(graph, x=np.zeros((2, 3, 4), np.float32))
    assert (old[0, 0, 0], new[0, 0, 0]) == (np.float32(1 / 12), 0.25)


def test_each_operator_of_a_long_chain_is_inferred_once():
    calls = []

    @tk.custom_op("test.graph", "Counted")
    def counted(x):
        calls.append(x.shape)
        return tk.te.compute(x.shape, lambda i: x[i] + 1)

    graph = tk.Graph()
    value = graph.add_operator("Counted", graph.add_input("x", ("n",)), domain="test.graph")
    for step in range(300):
        value = graph.add_operator("Add", [value, graph.add_input(f"x{step}", ("n",))])
        assert value.output_desc(0).shape == ("n",)
    assert len(calls) == 1


def test_a_custom_operator_is_found_when_it_is_needed():
    graph = tk.Graph.from_onnx(model("g (float[n] x) => (float[] y) { y = local.DefinedLater(x) }"))
    assert graph.outputs == {"y": None}
    programs = []
    for copies in 2, 3:

        @tk.custom_op("local", "DefinedLater")
        def repeat(x, *, copies=copies):
            return tk.te.compute((copies, *x.shape), lambda _, i: x[i])

        assert graph.outputs["y"].shape == (copies, "n")
        programs.append(tk.compile(graph))
    assert [program(counting(4)).shape for program in programs] == [(2, 4), (3, 4)]


def test_threads_may_share_a_graph_whose_inference_needs_python():
    @tk.custom_op("test.graph", "Same")
    def same(x):
        return tk.te.compute(x.shape, lambda i: x[i])

    graph = tk.Graph()
    graph.add_input("x", (3,))

    def grow():
        for _ in range(30):
            graph.desc(graph.add_operator("Same", "x", domain="test.graph"))

    threads = [threading.Thread(target=grow) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({op.name for op in graph.operators}) == 120


def test_ranges_follow_through_formulas_and_into_the_program(tmp_path):
    built = tk.Graph()
    built.add_input("x", ("n", "m"), ranges={"n": (2, 8)})
    twice = built.add_operator("Concat", ["x", "x"], {"axis": 0}, outputs="y")
    built.set_outputs(twice)
    built.save(tmp_path / "g.kiln")
    graph = tk.Graph.load(tmp_path / "g.kiln")
    assert graph.outputs["y"].ranges == twice.output_desc(0).ranges == {"2*n": (4, 16)}

    program = tk.compile(graph, dims={"n": (1, 5), "m": (3, None)})
    assert program.inputs["x"].ranges == {"n": (2, 5), "m": (3, None)}
    assert program.outputs["y"].ranges == {"2*n": (4, 10), "m": (3, None)}
    assert program(counting(5, 3)).shape == (10, 3)
    for compiled, rows, limits in (program, 6, "2 to 5"), (tk.compile(graph), 1, "2 to 8"):
        with pytest.raises(ValueError, match=f"'n' is {rows}, but the program was compiled for {limits}"):
            compiled(counting(rows, 3))
    with pytest.raises(ValueError, match=r"limits 'n' to 2 to 8, but dims .* 9"):
        tk.compile(graph, dims={"n": 9})
    with pytest.raises(ValueError, match="'n' is limited to 2 to 8"):
        tk.compile(graph, shapes={"x": (9, 1)})


@pytest.mark.parametrize(
    ("type", "inputs", "message"),
    [
        (
            "MatMul",
            ["few", "fixed"],
            r"MatMul: inner dimensions differ: A is f32\[n\], B is f32\[16\] \(node 'bad'\)",
        ),
        ("Add", ["few", "fixed"], "Add: .*broadcast.*node 'bad'"),
        ("MatMul", ["few", "many"], "inner dimensions differ"),
    ],
)
def test_what_no_size_in_range_could_satisfy_is_found_by_inference(type, inputs, message):
    graph = tk.Graph()
    graph.add_input("few", ("n",), ranges={"n": (2, 8)})
    graph.add_input("many", ("m",), ranges={"m": (9, None)})
    graph.add_input("fixed", (16,))
    with pytest.raises(ValueError, match=message):
        graph.add_operator(type, inputs, name="bad")
    graph.add_operator("MatMul", ["many", "fixed"])


def test_a_range_on_a_later_input_narrows_what_was_inferred():
    graph = tk.Graph()
    negated = graph.add_operator("Neg", graph.add_input("a", ("n",)))
    graph.add_input("b", ("n",), ranges={"n": (1, 4)})
    assert negated.output_desc(0).ranges == {"n": (1, 4)}
    with pytest.raises(ValueError, match="'c' limits 'n' to 5 to 6"):
        graph.add_input("c", ("n",), ranges={"n": (5, 6)})


@pytest.mark.parametrize("format", ["NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"])
def test_formats_are_converted_inside_a_graph(format):
    graph = tk.Graph()
    graph.add_input("x", (3 if format == "FRACTAL_Z" else "n", 19, 5, 17), format="NCHW")
    there = graph.add_operator("TransData", "x", {"dst_format": format}, domain="ge")
    back = graph.add_operator("TransData", there, {"dst_format": "NCHW"}, domain="ge")
    graph.set_outputs([there, back])
    assert [desc.format for desc in (there.input_desc("src"), back.input_desc(0))] == ["NCHW", format]
    program = tk.compile(graph)
    assert program.inputs["x"].format == "NCHW"

    x = tk.from_numpy(noise(3, 19, 5, 17)).to_format("NCHW")
    converted, restored = program(x)
    assert converted.desc == x.to_format(format).desc
    assert_same(converted.numpy(), x.to_format(format).numpy())
    assert_same(restored.numpy(), x.numpy())
    with pytest.raises(ValueError, match=f"input 'x' is in the format {format}, expected NCHW"):
        program(converted)


def awkward_drawing():
    source = model("g (float[n, 2] x) => (float[] y) { [NODE] y = Add(x, w) }", w=noise(2))
    source.graph.name = 'a" { b'
    source.graph.node[0].name = 'q"]; evil [label="\\N &amp; {é}\n@@'
    return tk.Graph.from_onnx(source.SerializeToString().replace(b"@@", b"\xff\\")).to_dot()


def test_names_stay_text_in_a_drawing():
    text = awkward_drawing()
    assert r'"Add\nq\"]; evil [label=\"\\N &amp;amp; {é}\\x0a\\xff\\"' in text
    assert r'n0 -> n1 [label="A\nf32[n, 2]"]' in text
    skeleton = re.sub(r'"(\\.|[^"\\])*"', "TEXT", text).splitlines()
    assert (skeleton[0], skeleton[-1]) == ("digraph TEXT {", "}")
    assert all(re.fullmatch(r"  n\d( -> n\d)? \[[\w=, ]*label=TEXT\];", line) for line in skeleton[2:-1])
    assert len(skeleton[2:-1]) == 4 + 3


def test_ports_can_be_asked_for_by_keyword():
    cut = tk.Graph.from_onnx(halves()).find("cut")
    assert cut.dynamic_output_desc(name="outputs", i=1) == cut.output_desc(name_or_index=1)


def test_a_size_needs_a_name():
    with pytest.raises(ValueError, match="the name of a size is empty"):
        tk.TensorDesc(("",))
