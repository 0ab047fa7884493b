"""The report behind `Program.explain`, and its text."""

import pytest
from onnx_text import model, noise, run
from reports import launches, report, steps

import tensorkiln as tk


@pytest.fixture(scope="module")
def program():
    """It has a step of every kind."""
    text = """g (float[n, 3] past, float[3, 3] x, int64 m, bool c) => (float[k, 3] present, float y) {
        [grow] new = Tanh(x)
        present = Concat<axis = 0>(past, new)
        [repeat] z = Loop(m, "", x) <body = body (int64 i, bool go, float[] v) => (bool more, float[] next) {
            more = Identity(go)
            [square] next = Mul(v, v)
        }>
        [choose] y = If(c) <
            then_branch = yes () => (float a) { [det] a = Det(z) },
            else_branch = no () => (float b) { [total] b = ReduceSum<keepdims = 0>(z) }
        >
    }"""
    return tk.compile(model(text))


def test_steps_nest_as_the_graph_does(program):
    [loop], [branch], [append] = (steps(program, kind) for kind in ("loop", "branch", "update"))
    assert (loop["origins"], branch["origins"]) == (["repeat"], ["choose"])
    assert ["square"] in [step["origins"] for step in loop["body"]]
    assert [step["name"] for step in branch["body"] if step["kind"] == "host_call"] == ["determinant"]
    assert [step["origins"] for step in branch["else_body"]] == [["total"]]
    assert (append["input"], append["output"], append["axis"]) == (0, 0, 0)
    assert append["outputs"][0]["shape"] == [3, 3]
    assert report(program)["launches"] == len(launches(program))


def test_a_loaded_program_has_the_same_report(program, tmp_path):
    program.save(tmp_path / "m.kiln")
    assert report(tk.load(tmp_path / "m.kiln")) == report(program)


def test_a_cached_kernel_keeps_its_template_and_tile():
    source = model("g (float[50, 40] x) => (float y) { y = MatMul(x, w) }", w=noise(40, 72))
    first, again = (launches(tk.compile(source), "contraction") for _ in range(2))
    [use] = first[0]["templates"]
    assert len(use["tile"]) == 2
    assert again == first


def test_the_text_describes_the_last_variant():
    program = tk.compile(
        model("g (float[a, b] x, int64[k] axes) => (float y) { [sum] y = ReduceSum(x, axes) }")
    )
    run(program, x=noise(2, 3), axes=[1])
    assert program.explain().startswith(
        "compiled when it runs, since its structure depends on the length of axes of node 'sum'\n"
        "specialisations: 1 compiled, 1 kept\n\nthe last one used, for the key [1, 1]:\ntarget: "
    )


def test_a_misspelt_name_is_an_error(program):
    with pytest.raises(AssertionError, match="'contracton' is not among"):
        launches(program, "contracton")
    with pytest.raises(AssertionError, match="'if' is not among"):
        steps(program, "if")
    with pytest.raises(KeyError):
        steps(program, "loop")[0]["templates"]
