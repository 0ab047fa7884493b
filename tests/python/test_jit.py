"""tk.jit, tk.op, and programs called under tk.jit."""

import collections
import copy
import math
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from onnx_text import assert_close
from reports import report

import tensorkiln as tk
from tensorkiln import te

X = np.random.default_rng(0).normal(size=(4, 6)).astype("float32")


def counted(function):
    """The jitted function, and a list with an entry for each time it is traced."""
    traces = []
    return tk.jit(lambda *args, **kwargs: (traces.append(1), function(*args, **kwargs))[1]), traces


def kernels_in(jitted):
    return report(jitted._latest)["kernels"]


def test_a_chain_is_one_kernel():
    @tk.jit(threads=1)
    def f(x, w):
        """Doc."""
        return tk.relu(x.to("cuda", tk.float32, non_blocking=True) @ w.T * 2 + 1)

    assert_close(f(X.astype("float64"), w=X), np.maximum(X @ X.T * 2 + 1, 0))
    assert (f.__name__, f.__doc__) == ("f", "Doc.")
    g = tk.jit(lambda x: tk.tanh(x * 2 + x[0]) ** 2)
    assert_close(g(X), np.tanh(X * 2 + X[0]) ** 2)
    assert kernels_in(g) == 1


def test_it_is_traced_once_for_each_signature():
    f, traces = counted(lambda x, axis=0: x.sum(axis))
    for x, axis, count in [
        (X, 0, 1),
        (X + 1, 0, 1),
        (X[:2], 0, 2),
        (X, 1, 3),
        (X.astype("float64"), 1, 4),
        (X[::-1], 0, 4),
    ]:
        assert_close(f(x, axis=axis), x.sum(axis))
        assert len(traces) == count


def test_static_arguments_of_equal_value_but_another_type_differ():
    f = tk.jit(lambda x, k: x + k)
    assert [str(f(np.array([True]), k).dtype) for k in (True, 1, 1.0)] == ["bool", "int64", "float64"]
    with pytest.raises(TypeError, match="hashable"):
        f(X, {1})


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "first second")

    @tk.jit
    def f(p, *, scale):
        y = p["w"][0] * scale + p["w"][1].first
        return {"y": [y, y], "same": p["w"][0], "rest": Pair("text", None), "one": y[0, 1], "fixed": X[0]}

    result = f({"w": [X, Pair(tk.tensor(X), 3)]}, scale=2)
    assert result["rest"] == Pair("text", None)
    for got, expected in [
        (result["y"][0], X * 3),
        (result["y"][1], X * 3),
        (result["same"], X),
        (result["one"], X[0, 1] * 3),
        (result["fixed"], X[0]),
    ]:
        assert_close(got, expected)
    assert not np.shares_memory(result["same"].numpy(), X)
    assert tk.jit(lambda x: x.shape)(X) == (4, 6)


def test_a_float_that_varies_becomes_an_input():
    f, traces = counted(
        lambda x, rate, eps: x * (1 - rate) + rate / 2 + math.sqrt(eps) * isinstance(rate, float)
    )
    half = X.astype("float16")
    for rate in (0.1, 0.2, 0.3, -0.0, 1e-3):
        got = f(half, rate, 4.0)
        assert got.dtype == tk.float16
        np.testing.assert_array_equal(got, half * (1 - rate) + rate / 2 + 2.0)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x * s if s > 1.5 else x - s,
        lambda x, s: x * math.log(s * 2),
        lambda x, s: x * {1.0: 5, 2.0: 6}.get(s, 7),
        lambda x, s: x * float(np.sqrt(s)),
        lambda x, s: x + X * s,
        lambda x, s: abs(x) ** s,
        lambda x, s: x * float(f"{s:.1f}"),
    ],
)
def test_a_float_whose_value_matters_stays_right(function):
    f = tk.jit(function)
    for s in (1.0, 2.0, 3.0, 1.0, 0.5):
        assert_close(f(X, s), function(X, s))


def test_closed_over_arrays_are_copied():
    w = X.copy()
    f = tk.jit(lambda x: w * x)
    f(X)
    w[:] = 0
    assert_close(f(X), X * X)


def test_an_update_in_place_gives_a_new_value_or_is_refused():
    def shifted(x, count):
        x += 1
        count += 1
        total = x * count
        x *= 2  # Not the caller's array any more.
        return total

    def step(x):
        x -= 1

    def through_a_view(x):
        row = x[0]
        row += 1
        return x

    def of_a_constant(x):
        total = state
        total += x
        return x

    x, state = X.copy(), tk.zeros(X.shape, "float32")
    assert_close(tk.jit(shifted)(x, np.array(2)), (X + 1) * 3)
    assert (x == X).all()
    for function, name in [(step, "'x'"), (through_a_view, "'x'"), (of_a_constant, "closes over")]:
        with pytest.raises(TypeError, match=f"{name} in place would be lost"):
            tk.jit(function)(x)


def test_nested_functions_methods_and_formulas_fuse():
    inner = tk.jit(lambda x, w: x * w.to("float32"))

    class Model:
        @tk.jit
        def forward(self, x):
            y = inner(x, X)
            y += inner(X, X)
            return te.compute(y.shape, lambda i, j: y[i, j] + 1) / x.shape[0]

    assert_close(Model().forward(X), (2 * X * X + 1) / 4)
    assert kernels_in(Model.forward) == 1


@pytest.mark.parametrize(
    "use",
    [
        bool,
        float,
        int,
        np.asarray,
        np.exp,
        lambda x: x.item(),
        lambda x: x.numpy(),
        lambda x: x.__setitem__(0, 1),
    ],
)
def test_a_traced_value_has_no_data(use):
    with pytest.raises(TypeError, match="no value until a program runs"):
        tk.jit(lambda x: use(x.sum()))(X)


def test_a_leaked_value_is_refused():
    kept = []
    tk.jit(lambda x: kept.extend([x, x + 1]))(X)
    for leaked, use in zip(
        kept * 2,
        [lambda t: t + 1, np.asarray, tk.jit(tk.exp), lambda t: tk.jit(lambda x: x + t)(X)],
        strict=True,
    ):
        with pytest.raises(tk.Error, match=r"tk\.jit"):
            use(leaked)


def test_compile_with_named_dimensions():
    @tk.jit
    def f(x, w):
        rows = (x @ w).reshape(x.shape[0], 2, -1)[1:, ::-1]
        return rows.sum(-1) / x.shape[0], tk.split(x, 2)[1]

    program = f.compile(w=X.T, x=tk.TensorDesc(("batch", 6)))
    assert (list(program.inputs), list(program.outputs)) == (["x", "w"], ["output", "output_1"])
    for x in (X, X[:2]):
        mean, half = program(x, X.T)
        assert mean.dtype == tk.float32
        assert_close(mean, (x @ X.T).reshape(len(x), 2, -1)[1:, ::-1].sum(-1) / len(x))
        assert_close(half, x[len(x) // 2 :])
    with pytest.raises(ValueError, match="does not split"):
        program(X[:3], X.T)
    assert f.explain() == program.explain()


def test_threads_share_one_trace():
    f, traces = counted(lambda x: x * 2)
    with ThreadPoolExecutor(4) as pool:
        for i, result in enumerate(pool.map(lambda i: f(X + i), range(20))):
            assert_close(result, (X + i) * 2)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tk.op("LeakyRelu", x, alpha=0.5), np.where(X > 0, X, X / 2)),
        (lambda x: tk.op("Add", x, 1), X + 1),
        (lambda x: tk.op("Clip", x, None, 0.5), np.minimum(X, 0.5)),
        (lambda x: tk.op("Clip", x, min=-0.5, version=6), np.maximum(X, -0.5)),
        (lambda x: tk.op("ReduceSum", x, axes=[1], keepdims=False), X.sum(1)),
        (lambda x: tk.op("ReduceMax", x, np.array([0])), X.max(0, keepdims=True)),
        (lambda x: tk.op("Squeeze", x[:1]), X[0]),
        (lambda x: tk.op("Pad", x, [0, 1, 0, 0], 7), np.pad(X, [(0, 0), (1, 0)], constant_values=7)),
        (lambda x: tk.op("Reshape", x, np.array([0, 2, -1])), X.reshape(4, 2, 3)),
        (lambda x: tk.op("Cast", x, to=tk.int32), X.astype("int32")),
        (lambda x: tk.op("Split", x, split=[1, 3])[1], X[1:]),
        (lambda x: tk.op("Split", x, axis=1, outputs=3)[2], X[:, 4:]),
        (lambda x: tk.op("Concat", x, x, axis=0, domain="ai.onnx"), np.concatenate([X, X])),
        (lambda x: tk.op("Resize", x, scales=[1, 2]), X.repeat(2, 1)),
        (lambda x: tk.op("Resize", x, sizes=(8, 6), mode="nearest"), X.repeat(2, 0)),
        (lambda x: tk.op("LayerNormalization", x, X[0], outputs=2)[1], X.mean(1, keepdims=True)),
    ],
)
def test_operators_by_name(function, expected):
    for got in (function(tk.tensor(X)), tk.jit(function)(X)):
        assert got.dtype == expected.dtype
        assert_close(got, expected)


def test_axes_that_change_between_eager_calls():
    for axis in (0, 1, 0):
        assert_close(tk.op("ReduceSum", X, tk.tensor([axis])), X.sum(axis, keepdims=True))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: tk.op("Nothing", X), ValueError, "no operator 'Nothing'"),
        (lambda: tk.op("my.domain.Nothing", X), ValueError, "'Nothing' in the domain 'my.domain'"),
        (lambda: tk.op("Elu", X, beta=1), TypeError, "no attribute or input 'beta'.*'alpha'"),
        (lambda: tk.op("Add", X), ValueError, "input B is missing"),
        (lambda: tk.op("Add", X, X, A=X), TypeError, "given twice"),
        (lambda: tk.op("MatMul", X, X), ValueError, r"inner dimensions differ: A is f32\[4, 6\]"),
        (lambda: tk.op("Split", X), ValueError, "outputs="),
        (lambda: tk.op("ReduceL2", X * 1j), TypeError, "complex"),
    ],
)
def test_errors_of_operators_by_name(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_random_operator_is_not_folded():
    f = tk.jit(lambda x: x + tk.op("RandomNormal", shape=[4, 6]))
    assert (f(X) != f(X)).any()


def test_a_custom_operator_may_compare_sizes():
    @tk.custom_op("test.jit", "Combine")
    def combine(a, b):
        return (a + b, a - b) if a.shape == b.shape else (a * b, a / b)

    for function in (combine, tk.jit(combine), lambda a, b: tk.op("Combine", a, b)):
        assert_close(function(X, X)[1], X - X)
        assert_close(function(X, X[:1])[0], X * X[:1])


@pytest.fixture(scope="module")
def model():
    text = """
        <ir_version: 9, opset_import: ["": 19]>
        model (float[N, 3, 8, 8] image) => (float[N, 2, 8, 8] y, float[N, 2, 1, 1] pooled)
        <float[2, 3, 1, 1] w = {1, 2, 3, -1, 0.5, 0}> {
            c = Conv(image, w)
            y = Relu(c)
            pooled = GlobalAveragePool(y)
        }"""
    return tk.compile(onnx.parser.parse_model(text))


def test_preprocessing_and_a_model_compile_as_one(model):
    mean, std = np.float32([0.5, 0.4, 0.3])[:, None, None], np.float32([0.2, 0.3, 0.4])[:, None, None]

    def classify(frame):
        image = tk.permute_dims(frame, (2, 0, 1))[None].to(tk.float32)
        image = tk.op("Resize", image, sizes=[1, 3, 8, 8], mode="linear")
        return model(image=(image / 255 - mean) / std)

    frame = np.random.default_rng(1).integers(0, 256, (16, 16, 3), dtype="uint8")
    small = frame.reshape(8, 2, 8, 2, 3).mean((1, 3)).transpose(2, 0, 1)[None]
    expected = model(((small / 255 - mean) / std).astype("float32"))
    jitted = tk.jit(classify)
    for results in (classify(frame), jitted(frame)):
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted.numpy())
    assert list(jitted.compile(frame).inputs) == ["frame"]


def test_a_program_fuses_with_what_is_around_it():
    program = tk.jit(lambda x: tk.exp(x) + 1).compile(tk.TensorDesc(("n", 6)))
    f = tk.jit(lambda x: program(x * 2) / 3)
    assert_close(f(X), (np.exp(X * 2) + 1) / 3)
    assert kernels_in(f) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_trace_compiles():
    tracing, forked = threading.Event(), threading.Event()

    @tk.jit
    def f(x, waits):
        if waits:
            tracing.set()
            forked.wait()
        return x + 1

    thread = threading.Thread(target=f, args=(X, True))
    thread.start()
    tracing.wait()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(int((f(X, False).numpy() != X + 1).any()))
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_run_is_inlined_too(model):
    image = np.ones((1, 3, 8, 8), "float32")
    results = tk.jit(lambda x: model.run({"image": x * 2}))(image)
    assert list(results) == ["y", "pooled"]
    assert_close(results["pooled"], model(image * 2)[1].numpy())
    with pytest.raises(TypeError, match="out="):
        tk.jit(lambda x: model.run({"image": x}, out={"y": image}))(image)


def test_a_scale_from_a_named_size_is_a_number():
    f = tk.jit(lambda x: (x * x.shape[0] ** -0.5, x.shape[0] ** -0.5 * x))
    for dtype in ("float16", "float64"):
        x = np.array([1, 2, 100], dtype)
        for got in f.compile(tk.TensorDesc(("n",), dtype))(x):
            assert got.dtype == dtype
            np.testing.assert_allclose(got.numpy(), x * 3**-0.5, rtol=4 * np.finfo(dtype).eps)


def test_a_traced_value_describes_itself():
    seen = []
    tk.jit(lambda x: seen.append(x.desc) or x).compile(tk.TensorDesc(("n", 6), "int8"))
    assert (seen[0].shape, seen[0].dtype, seen[0].name) == (("n", 6), tk.int8, "x")


def test_onnx_spellings():
    assert_close(tk.op("TopK", X, k=2)[0], np.sort(X)[:, :-3:-1])
    for f in (lambda x: tk.layer_norm(x, axis=0), tk.jit(lambda x: tk.layer_norm(x, axis=-2))):
        assert_close(f(X), (X - X.mean()) / np.sqrt(X.var() + 1e-5))


def test_an_inlined_program_checks_its_inputs(model):
    for call, message in [(lambda x: model(x), "image"), (lambda x: model(picture=x), "no input 'picture'")]:
        with pytest.raises(tk.Error, match=message):
            tk.jit(call)(X)


@tk.jit
def doubled(x):
    return x * 2


def test_a_jitted_function_pickles_after_it_has_run():
    by_value = tk.jit(tk.negative, threads=1)
    for function, expected in ((doubled, X * 2), (by_value, -X)):
        function(X)
        assert_close(pickle.loads(pickle.dumps(function))(X), expected)
    assert copy.deepcopy(doubled) is doubled
