"""Small models that ask for too much, and data that would trap or stray: each gets an error or a result."""

import numpy as np
import pytest
from onnx_text import assert_same, counting, f32, model, run

import tensorkiln as tk

BIG = 2**17


def constant_graph(nodes):
    constants = {
        "zero": 0,
        "one": 1,
        "big": BIG,
        "huge": 2**40,
        "square": [BIG, BIG],
        "w": counting(2, 1) + 1,
    }
    return model(f"g (float[1] x) => (float y) {{ {nodes}\n y = Add(x, c) }}", axis=[1], **constants)


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Tile(w, square)\n [bomb] c = Exp(t)",
        "r = Range(zero, huge, one)\n f = Cast<to = 1>(r)\n [bomb] c = Exp(f)",
        "r = Range(zero, huge, one)\n f = Cast<to = 1>(r)\n [bomb] c = ReduceSum(f)",
        "r = Range(zero, big, one)\n f = Cast<to = 1>(r)\n u = Unsqueeze(f, axis)\n [bomb] c = Pow(u, f)",
        "t = Tile(w, square)\n [bomb] c = CumSum(t, one)",
    ],
)
def test_constants_that_would_take_all_memory_or_time_are_refused(nodes):
    with pytest.raises(MemoryError, match=r"computing its constants would take .*'bomb'"):
        tk.compile(constant_graph(nodes))


def test_a_constant_that_doubles_at_each_node_is_refused():
    step = "a{0} = Sin(c{0})\n c{1} = Concat<axis = 0>(a{0}, c{0})"
    nodes = ["c0 = Neg(w)", *(step.format(i, i + 1) for i in range(36)), "c = ReduceMax(c36)"]
    with pytest.raises(MemoryError, match="computing its constants would take"):
        tk.compile(constant_graph("\n".join(nodes)))


@pytest.mark.parametrize("huge", ["ConstantOfShape(shape)", "Expand(x, shape)"])
def test_a_huge_tensor_costs_nothing_unless_it_is_an_output(huge):
    text = f"g (float[1] x) => (float y) {{ t = {huge}\n y = Slice(t, start, end) }}"
    source = model(text, shape=[2**25, 2**25], start=[5, 5], end=[7, 6])
    assert_same(run(source, x=f32([0]))[0], f32([[0], [0]]))
    with pytest.raises(MemoryError, match="cannot allocate"):
        run(tk.compile(source, outputs=["t"]), **({"x": f32([0])} if "(x" in huge else {}))


@pytest.mark.parametrize(
    "node", ["ConstantOfShape(shape)", "Expand(x, shape)", "Tile(x, shape)", "Pad(x, pads)"]
)
def test_a_size_that_overflows_is_refused(node):
    sizes = {"shape": [2**40, 2**40], "pads": [2**62] * 4}
    with pytest.raises(OverflowError, match=r"overflows.*\(node 'y'\)"):
        tk.compile(model(f"g (float[1,1] x) => (float y) {{ y = {node} }}", **sizes))
    fed = model(f"g (float[1,1] x, int64[2] shape, int64[4] pads) => (float y) {{ y = {node} }}")
    with pytest.raises((OverflowError, MemoryError)):
        run(fed, x=f32([[1]]), **sizes)


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize(
    "node", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, one)"]
)
def test_an_index_out_of_range_names_its_node(node, index):
    text = f"g (float[n] x, int64[1] i) => (float y) {{ [lookup] v = {node}\n y = Neg(v) }}"
    program = tk.compile(model(text, one=f32([1])))
    with pytest.raises(IndexError, match=rf"{index} is out of range.*'lookup'"):
        run(program, x=counting(3), i=[index])
    assert run(program, x=counting(3) + 1, i=[-3])[0].ravel()[0] == -1


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"])
def test_integer_division_never_traps(dtype, folded):
    least, minus_one = np.iinfo(dtype).min, np.array(-1).astype(dtype)
    values = {"a": np.array([least] * 90, dtype), "b": np.array([minus_one] * 90, dtype)}
    ports = "" if folded else f"{dtype}[n] a, {dtype}[n] b"
    text = f"""g ({ports}) => ({dtype} q, {dtype} m, {dtype} r) {{
        q = Div(a, b)
        m = Mod(a, b)
        r = Mod<fmod = 1>(a, b)
    }}"""
    q, m, r = run(model(text, **values)) if folded else run(model(text), **values)
    assert (q.tolist(), m.tolist(), r.tolist()) == ([least] * 90, [0] * 90, [0] * 90)
    values["b"][77] = 0
    with pytest.raises(ValueError, match="integer division by zero"):
        run(model(text, **values)) if folded else run(model(text), **values)


def test_a_shape_whose_formula_doubles_with_each_axis_is_refused():
    sizes = ",".join(f"n{axis}" for axis in range(30))
    with pytest.raises(OverflowError, match=r"would have over 4096 terms.*\(node 'y'\)"):
        tk.compile(model(f"g (float[{sizes}] x) => (float y) {{ y = Pad(x, pads) }}", pads=[1] * 60))


def test_a_graph_that_doubles_with_each_call_that_passes_it_on_is_refused():
    body = "g0 () => (bool r) { r = Constant<value = bool {1}>() }"
    for level in range(1, 28):
        body = f"g{level} () => (bool r) {{ r = local.both<branch = {body}>(x) }}"
    text = f"""g (bool x) => (bool y) {{ y = local.both<branch = {body}>(x) }}
        <domain: "local", opset_import: ["" : 19]>
        both <branch> (c) => (r) {{
            r = If<then_branch: graph = @branch, else_branch: graph = @branch>(c)
        }}"""
    with pytest.raises(ValueError, match="its functions expand past the limit"):
        tk.compile(model(text))


def test_nested_loops_that_each_double_the_work_of_compiling_are_refused():
    nodes = "y20 = Identity(x)"
    for k in reversed(range(20)):
        ports = f"(int64 i{k}, bool c{k}, float[?] a{k}) => (bool c{k}, float[?] z{k})"
        nodes = f"""y{k} = Loop(one, , x) <body = b {ports} {{
            {nodes}
            z{k} = Concat<axis = 0>(a{k}, y{k + 1})
        }}>"""
    with pytest.raises(NotImplementedError, match="nested too deeply"):
        tk.compile(model(f"g (float[2] x, int64 one) => (float y0) {{ {nodes} }}"))


def test_nested_maps_that_unroll_without_end_are_refused():
    nodes = "y12 = Identity(x)"
    for k in reversed(range(12)):
        nodes = f"""s{k} = SequenceMap(s) <body = b (float[2] a{k}) => (float[2] y{k + 1}) {{ {nodes} }}>
            y{k} = SequenceAt(s{k}, first)"""
    text = f"g (float[2] x) => (float y0) {{ s = SequenceConstruct(x, x, x, x)\n {nodes} }}"
    with pytest.raises(NotImplementedError, match="unroll to more than 30000 copies"):
        tk.compile(model(text, first=0))
