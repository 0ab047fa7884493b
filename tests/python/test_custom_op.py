"""Operators written as tensor expressions."""

import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, f32, model, noise, run
from reports import launches

import tensorkiln as tk
from tensorkiln import te


@tk.custom_op("local", "Cube", version=1)
def cube(x, *, scale=1.0):
    return te.compute(x.shape, lambda *i: scale * x[i] * x[i] * x[i])


@tk.custom_op("local", "Bounds")
def bounds(x, offset=None, *, axis, negate=False):
    assert isinstance(negate, bool)
    x = -x if negate else x
    x = x if offset is None else x + offset
    return tk.min(x, axis=axis), tk.max(x, axis=axis)


def test_a_name_that_one_domain_has_needs_no_domain():
    tk.custom_op("local", "OnlyHere")(lambda x: te.compute(x.shape, lambda i: x[i] + 1))
    assert tk.op("OnlyHere", np.float32([1, 2])).tolist() == [2, 3]


def test_eagerly_by_name_and_under_jit():
    x = noise(3, 4)
    assert_close(cube(x).numpy(), x**3)
    assert_close(cube(x=x[0], scale=2).numpy(), 2 * x[0] ** 3)
    assert_close(tk.op("Cube", x, domain="local", scale=3.0).numpy(), 3 * x**3)
    assert_close(tk.jit(lambda v: tk.exp(cube(v + 1, scale=-0.1)))(x).numpy(), np.exp(-0.1 * (x + 1) ** 3))
    a = te.placeholder(te.var())
    assert te.build(a, cube(cube(a)))(f32([2])).tolist() == [512]


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
@pytest.mark.parametrize(
    "scale",
    [
        lambda v, n: v * n,
        lambda v, n: v * (1.0 / n),
        lambda v, n: v / te.sqrt(n),
        lambda v, n: v * (2 * n - 1).astype(v.dtype),
    ],
)
def test_a_size_acts_alike_whether_or_not_it_is_known(scale, dtype):
    op = tk.custom_op("local", "Scale")(lambda x: te.compute(x.shape, lambda i: scale(x[i], x.shape[0])))
    x = np.array([1, 2, 100], dtype)
    np.testing.assert_array_equal(op(x).numpy(), tk.jit(op)(x).numpy(), strict=True)


def test_several_outputs_and_optional_inputs():
    x = f32([[1, 5], [3, 2]])
    assert [t.tolist() for t in bounds(x, axis=0)] == [[1, 2], [3, 5]]
    traced = tk.jit(lambda v: bounds(v, offset=v, axis=1, negate=True))
    assert [t.tolist() for t in traced(x)] == [[0, 0], [0, 0]]
    text = "g (float[2, 2] x) => (float[2] a, float[2] b) { a, b = local.Bounds<axis = 1, negate = 1>(x) }"
    assert [t.tolist() for t in run(model(text), x=x)] == [[-5, -3], [-1, -2]]


def test_any_number_of_inputs_and_a_tensor_attribute():
    @tk.custom_op("local", "Mix")
    def mix(*parts, weights):
        return te.compute(parts[0].shape, lambda i: sum(weights[n] * part[i] for n, part in enumerate(parts)))

    assert mix(f32([1, 2]), f32([3, 4]), weights=f32([10, 1])).tolist() == [13, 24]
    with pytest.raises(IndexError, match=r"reads 'parts\[1\]' out of range"):
        mix(f32([1, 2]), f32([3]), weights=f32([10, 1]))


def test_it_joins_the_kernel_of_a_convolution():
    w = noise(16, 8, 3, 3) / 8
    text = """g (float[N, 8, 12, 12] x) => (float[N, 16, 10, 10] y) {
        [conv] a = Conv(x, w)  [cube] b = local.Cube<scale = 0.5>(a)  [relu] y = Relu(b) }"""
    program = tk.compile(model(text, w=w))
    [kernel] = launches(program, "contraction")
    assert kernel["origins"] == ["conv", "cube", "relu"]
    x = noise(2, 8, 12, 12)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    assert_close(
        run(program, x=x)[0], np.maximum(0.5 * np.einsum("ncyxrs,fcrs->nfyx", windows, w) ** 3, 0), 1e-4
    )


def test_a_new_shape_does_not_call_it_again_unless_it_needs_numbers():
    calls = []

    @tk.custom_op("local", "Reverse")
    def reverse(x):
        calls.append(x)
        return te.compute(x.shape, lambda i: x[x.shape[0] - 1 - i])

    @tk.custom_op("local", "IsSquare")
    def is_square(x):
        return te.compute((), lambda: 1 if x.shape[0] == x.shape[1] else 0)

    assert [reverse(np.arange(n)).tolist() for n in (2, 3)] == [[1, 0], [2, 1, 0]]
    assert len(calls) == 1
    assert [is_square(noise(2, n)).item() for n in (2, 3)] == [1, 0]


def test_shapes_from_data_and_scans():
    @tk.custom_op("local", "Powers")
    def powers(base, count):
        state = te.placeholder((count,))
        return te.scan(
            te.compute((1,), lambda t: 1.0), te.compute((count,), lambda t: state[t - 1] * base), state
        )

    assert powers(np.float32(2), np.int64(4)).tolist() == [1, 2, 4, 8]
    text = """g (float b, float[N] like) => (float[N] y) {
        n = Shape(like)  a = local.Powers(b, n)  c = local.Powers(b, n)  y = Add(a, c) }"""
    program = tk.compile(model(text))
    assert program.outputs["y"].shape == ("N",)
    assert run(program, b=np.float32(3), like=noise(3))[0].tolist() == [2, 6, 18]


def test_a_saved_graph_keeps_the_formula_and_its_checks(tmp_path):
    @tk.custom_op("local", "RunningSum")
    def running_sum(x, gain):
        state = te.placeholder(x.shape)
        update = te.compute(x.shape, lambda t: state[t - 1] + x[t] * gain[t - 1])
        return te.scan(te.compute((1,), lambda t: x[0]), update, state)

    graph = tk.Graph()
    inputs = [graph.add_input("x", ("n",)), graph.add_input("gain", ("m",))]
    graph.set_outputs([graph.add_operator("RunningSum", inputs, domain="local")])
    graph.save(tmp_path / "sum.kiln")
    tk.custom_op("local", "RunningSum")(lambda x, gain: x)
    program = tk.compile(tk.Graph.load(tmp_path / "sum.kiln"))
    assert program(f32([1, 2, 3]), f32([10, 100])).tolist() == [1, 21, 321]
    with pytest.raises(IndexError, match="reads 'gain' out of range"):
        program(f32([1, 2, 3]), f32([10]))


def test_defining_it_again_affects_later_compiles_only():
    def define(value):
        return tk.custom_op("local", "Fill")(lambda x: te.compute(x.shape, lambda *i: value))

    source, x = model("g (float[1] x) => (float[1] y) { y = local.Fill(x) }"), f32([0])
    first = define(1.0)
    before = tk.compile(source)
    assert tk.op("Fill", x).item() == 1
    second = define(2.0)
    assert [f(x).item() for f in (before, first, second, tk.compile(source))] == [1, 1, 2, 2]
    assert tk.op("Fill", x).item() == 2


def test_a_program_keeps_what_the_function_had_captured(tmp_path):
    gain = f32([2, 3])
    tk.custom_op("local", "Gain")(lambda x, bias, *, by: x * gain * by + bias)
    program = tk.compile(
        model("""g (float[2] x, bool c) => (float[2] y) <float bias = {1}> {
            a = local.Gain<by = 1.0>(x, bias)
            y = If(c) <then_branch = t () => (float[2] r) { r = local.Gain<by = 10.0>(a, bias) },
                       else_branch = e () => (float[2] r) { r = Identity(a) }> }""")
    )
    gain[:] = 0
    program.save(tmp_path / "gain.kiln")
    copies = [
        tk.load(tmp_path / "gain.kiln"),
        tk.compile(tmp_path / "gain.kiln"),
        pickle.loads(pickle.dumps(program)),
    ]
    for each in [program, *copies]:
        assert run(each, x=f32([1, 1]), c=np.True_)[0].tolist() == [61, 121]


def test_a_compile_in_a_run_keeps_what_the_function_had_captured():
    offset = 1.0
    tk.custom_op("local", "Offset")(lambda x: x + offset)
    text = """g (float[2, 2] x, int64[1] axes) => (float[2] y) {
        a = local.Offset(x)  y = ReduceSum<keepdims = 0>(a, axes) }"""
    program, x = tk.compile(model(text)), f32([[1, 2], [3, 4]])
    assert run(program, x=x, axes=np.int64([0]))[0].tolist() == [6, 8]
    offset = 100.0
    assert run(program, x=x, axes=np.int64([1]))[0].tolist() == [5, 9]


def test_the_function_may_need_a_constant_input():
    tk.custom_op("local", "Total")(lambda x, axes: tk.op("ReduceSum", x, axes, keepdims=0))
    text = "g (float[2, 2] x) => (float[2] y) <int64[1] axes = {1}> { y = local.Total(x, axes) }"
    assert run(model(text), x=f32([[1, 2], [3, 4]]))[0].tolist() == [3, 7]


def test_mistakes_name_the_node():
    def compile_node(node):
        return tk.compile(model(f"g (float[2] x) => (float[2] y) {{ [here] {node} }}"))

    @tk.custom_op("local", "Broken")
    def broken(x, *, how):
        if how == "raise":
            raise KeyError("oops")
        return {
            "none": None,
            "size": te.compute(te.var("n"), lambda i: 0),
            "input": te.placeholder(2, name="p"),
        }[how]

    with pytest.raises(tk.Error, match=r"Broken \(node 'here'\): 'oops'") as caught:
        compile_node('y = local.Broken<how = "raise">(x)')
    assert isinstance(caught.value.__cause__, KeyError)
    for node, kind, text in [
        ('y = local.Broken<how = "none">(x)', TypeError, r"expected a te\.Tensor, got NoneType.*'here'"),
        ('y = local.Broken<how = "size">(x)', ValueError, "the size 'n'.*'here'"),
        ('y = local.Broken<how = "input">(x)', ValueError, "the placeholder 'p'.*'here'"),
        ("y = local.Broken(x)", TypeError, "'here'.*the attribute 'how' is missing"),
        ("y = local.Cube<scales = 2.0>(x)", NotImplementedError, "the attribute 'scales' at node 'here'"),
        ("y = local.Cube(x, x)", ValueError, "at most 1.*'here'"),
        ("z, y = local.Cube(x)", ValueError, r"no output outputs\[1\].*'here'"),
    ]:
        with pytest.raises(kind, match=text):
            compile_node(node)
    with pytest.raises(TypeError, match="no attribute or input 'scales'"):
        cube(f32([1]), scales=2)
    with pytest.raises(TypeError, match=r"cannot take \*\*kwargs"):
        tk.custom_op("local", "Loose")(lambda x, **anything: x)
    with pytest.raises(ValueError, match="expected at least 1"):
        tk.custom_op("local", "Early", version=0)(lambda x: x)


def test_threads_compile_it_at_once():
    def scaled(n):
        return run(
            model(f"g (float[1] x) => (float[1] y) {{ y = local.Cube<scale = {n}.0>(x) }}"), x=f32([1])
        )[0].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scaled, range(8))) == list(range(8))


def test_python_exits_while_a_thread_compiles_it():
    script = """
        import itertools, threading, numpy as np, tensorkiln as tk
        started = threading.Event()

        @tk.custom_op("local", "Shift")
        def shift(x, *, by):
            started.set()
            return x + by

        work = lambda: [shift(np.ones(1), by=n) for n in itertools.count()]
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
