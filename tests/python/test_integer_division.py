"""An integer divided by zero is an error in a model, and 0 in array functions and expressions."""

import numpy as np
import pytest
from onnx_text import assert_same, model, run

import tensorkiln as tk


def by_zero(node):
    return pytest.raises(ValueError, match=rf"integer division by zero.*\(node '{node}'\)")


@pytest.mark.parametrize(
    ("node", "dtype", "function"),
    [("Div", "int32", np.floor_divide), ("Mod", "uint8", np.mod), ("Mod<fmod = 1>", "int64", np.fmod)],
)
def test_a_zero_in_any_lane_names_the_node_and_the_lanes_past_the_end_do_not(node, dtype, function, device):
    text = f"g ({dtype}[n] a, {dtype}[m] b) => ({dtype}[] y) {{ [share] y = {node}(a, b) }}"
    program = tk.compile(model(text), device=device)
    for size in (1, 3, 67):
        a, b = np.arange(100, 100 + size, dtype=dtype), np.arange(1, size + 1, dtype=dtype)
        assert_same(run(program, a=a, b=b)[0], function(a, b))
        b[-1] = 0
        for divisor in (b, b[-1:]):
            with by_zero("share"):
                run(program, a=a, b=divisor)


def test_padding_is_not_divided_by():
    text = """g (int32[m,k] x, int32[k,5] a, int32[k,5] b) => (int32[] padded, int32[] product) {
        q = Div(a, b)
        padded = Pad(q, pads)
        r = Mod(a, b)
        product = MatMul(x, r)
    }"""
    x, a, b = (np.arange(1, 36, dtype=np.int32).reshape(shape) for shape in [(5, 7), (7, 5), (7, 5)])
    padded, product = run(model(text, pads=[1, 2, 1, 2]), x=x, a=a * a + 3, b=b)
    assert_same(padded, np.pad((a * a + 3) // b, [(1, 1), (2, 2)]))
    assert_same(product, x @ ((a * a + 3) % b))


@pytest.mark.parametrize("dtype", [6, 7])
def test_a_quotient_of_sizes_stays_a_formula_and_is_checked(dtype):
    program = tk.compile(
        model(f"""g (float[n] x, float[m] y) => (float[] z) {{
            a = Shape(x)
            b = Shape(y)
            c = Cast<to = {dtype}>(a)
            d = Cast<to = {dtype}>(b)
            [share] q = Div(c, d)
            shape = Cast<to = 7>(q)
            z = ConstantOfShape(shape)
        }}""")
    )
    assert "n // m" in str(next(iter(program.outputs.values())))
    assert run(program, x=np.zeros(7, "f"), y=np.zeros(2, "f"))[0].shape == (3,)
    with by_zero("share"):
        run(program, x=np.zeros(7, "f"), y=np.zeros(0, "f"))


@pytest.mark.parametrize("size", [2, 200])
def test_a_constant_zero_fails_only_the_runs_that_divide_by_it(size):
    text = """g (bool c) => (int64[] y) {
        y = If(c) <then_branch = t () => (int64[] q) { [share] q = Div(k, k) },
                   else_branch = e () => (int64[] r) { r = Neg(k) }>
    }"""
    program = tk.compile(model(text, k=np.arange(size)))
    assert_same(run(program, c=False)[0], -np.arange(size))
    with by_zero("share"):
        run(program, c=True)


@pytest.mark.parametrize("divisor", [3, [3, 4], list(range(1, 201))])
def test_a_constant_divisor_is_not_checked(divisor):
    shape = np.shape(divisor)
    printed = []

    @tk.jit
    def traced(x):
        result = tk.op("Div", x, tk.te.const(np.int64(divisor)))
        printed.append((str(result), str(tk.op("Div", x, x))))
        return result

    traced(np.ones(shape or 1, np.int64))
    assert ["checked_divisor" in text for text in printed[0]] == [False, True]


def test_a_saved_expression_keeps_the_check(tmp_path):
    a = tk.te.placeholder((2,), "int32", name="a")
    program = tk.te.build(a, tk.op("Div", a, a))
    program.save(tmp_path / "divide.kiln")
    with pytest.raises(ValueError, match="integer division by zero"):
        tk.compile(tk.Graph.load(tmp_path / "divide.kiln"))(np.int32([1, 0]))


def test_array_functions_give_numpys_zero():
    a, b = tk.tensor([7, 7]), tk.tensor([2, 0])
    assert ((a // b).tolist(), (a % b).tolist()) == ([3, 0], [1, 0])
