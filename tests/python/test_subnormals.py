"""The policy for subnormals, and independence from the caller's floating-point mode."""

import ctypes
import platform
import subprocess
import sys
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from onnx_text import assert_close, model, noise, run
from reports import launches

import tensorkiln as tk

TINY = np.float32(1e-40)
EYE = np.eye(256, dtype=np.float32)
SUBNORMALS = np.full((256, 256), TINY)

needs_mxcsr = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's control register")
FLUSHING, UPWARD, TRAPPING = 0x9FC0, 0x5F80, 0x1500


def float_environment():
    """glibc's fenv_t, whose last word is MXCSR."""
    words = (ctypes.c_uint32 * 8)()
    ctypes.CDLL("libm.so.6").fegetenv(words)
    return words


@contextmanager
def mxcsr(value):
    before, changed = float_environment(), float_environment()
    changed[7] = value
    ctypes.CDLL("libm.so.6").fesetenv(changed)
    try:
        yield
    finally:
        ctypes.CDLL("libm.so.6").fesetenv(before)


def decayed(*shape):
    """The first filter has decayed, as has every third weight of the others."""
    weights = noise(*shape, seed=1) / np.float32(np.sqrt(np.prod(shape[1:])))
    weights[0] = weights.reshape(-1)[::3] = TINY
    return weights


def layer(tail, **constants):
    text = f"g (float[n, 64] x) => (y) {{ p = Gemm<transB = 1>(x, w)  {tail} }}"
    return model(text, opset=20, w=decayed(64, 64), **constants)


def flushes_every_product(program):
    return {launch["flushes_subnormals"] for launch in launches(program, "contraction")} == {True}


def test_a_product_of_ordinary_weights_or_of_inputs_keeps_them():
    small = np.full((256, 256), 1e-20, np.float32)
    for product in tk.matmul, tk.jit(tk.matmul), lambda a, b: tk.jit(lambda x: x @ b)(a):
        np.testing.assert_array_equal(product(SUBNORMALS, EYE), SUBNORMALS)
        np.testing.assert_allclose(product(small, small), 256e-40, rtol=1e-4)
    assert tk.conv2d(SUBNORMALS[None, None], np.ones((8, 1, 3, 3), np.float32)).numpy().all()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_product_of_decayed_weights_flushes_on_every_thread(threads):
    source, x = layer("y = Relu(p)"), np.abs(noise(512, 64))
    flushed, kept = (
        run(tk.compile(source, threads=threads, disable=off), x=x)[0] for off in ([], ["flushing"])
    )
    assert kept[:, 0].all()
    assert not flushed[:, 0].any()
    np.testing.assert_array_equal(flushed[:, 1:], kept[:, 1:])


@pytest.mark.parametrize(
    "tail",
    [
        "y = Log(p)",
        "y = Sqrt(p)",
        "y = Div(p, p)",
        "q = Max(p, tiny)  y = Div(p, q)",
        "y = LpNormalization<axis = 0, p = 1>(p)",
        "y = Greater(p, zero)",
        "y = Sign(p)",
        "y = Ceil(p)",
        "y = Cast<to = 9>(p)",
        "y = ArgMax(p)",
        "v, y = TopK<axis = 0>(p, one)",
        "y = Mul(p, huge)",
        "y = MatMul(p, huge_weights)",
        "s = Mul(x, thirty)  e = Exp(s)  y = Mul(p, e)",
        "m = Sub(thirty, thirty_times)  q = Add(p, m)  y = Log(q)",
        "m = Sub(thirty, thirty_times)  q = Add(p, m)  y = Div(p, q)",
        "m = Sub(thirty, thirty_times)  l = Log(m)  y = Gemm<transB = 1>(l, w)",
        "m = Mul(x, x)  e = Add(m, epsilon)  a = Div(p, e)  b = Div(a, e)  y = Div(b, e)",
        "a = Mul(x, thirty)  b = Mul(a, a)  c = Mul(b, b)  d = Mul(c, c)  y = Mul(p, d)",
        "r = Relu(p)  q = MatMul(r, eye)  y = Log(q)",
        "c = Greater(p, zero)  q = Add(p, thirty)  y = Where(c, q, p)",
    ],
)
def test_nothing_is_flushed_where_a_later_operator_would_magnify_it(tail):
    numbers = {"tiny": 1e-38, "zero": 0, "huge": 1e37, "thirty": 30, "epsilon": 1e-12, "eye": EYE[:64, :64]}
    constants = {name: np.float32(value) for name, value in numbers.items()}
    tail = f"ones = Div(x, x)  thirty_times = Mul(ones, thirty)  {tail}"
    source = layer(tail, one=[1], huge_weights=constants["eye"] * np.float32(1e37), **constants)
    x = np.minimum(np.abs(noise(8, 64)), 2.5)
    [y], [expected] = (run(tk.compile(source, disable=off), x=x) for off in ([], ["flushing"]))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("size", [1e36, 1e-36])
def test_nothing_is_flushed_in_a_run_with_an_extreme_input(size):
    program, x = tk.compile(layer("y = Identity(p)")), np.abs(noise(8, 64)) * np.float32(size)
    assert flushes_every_product(program)
    expected = x.astype(np.float64) @ decayed(64, 64).T
    np.testing.assert_allclose(run(program, x=x)[0], expected, rtol=1e-4, atol=1e-6 * min(size, 1))


@pytest.mark.parametrize(
    "tail",
    [
        "y = LeakyRelu(p)",
        "y = Gelu(p)",
        "y = HardSwish(p)",
        "s = Sigmoid(p)  y = Mul(p, s)",
        "y = Softmax(p)",
        "y = LayerNormalization(p, bias, bias)",
        "b = Add(p, bias)  y = ArgMax(b)",
        "t = Transpose(p)  s = MatMul(p, t)  a = Softmax(s)  y = MatMul(a, p)",
    ],
)
def test_the_usual_layers_do_not_stop_flushing(tail):
    assert flushes_every_product(tk.compile(layer(tail, bias=noise(64))))


def test_nor_does_a_deep_stack_of_them():
    block = """n{i} = LayerNormalization(h{i}, bias, bias)  a{i} = Gemm(n{i}, w, bias)  g{i} = Gelu(a{i})
        b{i} = Gemm(g{i}, w, bias)  c{i} = BatchNormalization(b{i}, bias, bias, bias, variance)
        h{j} = Add(h{i}, c{i}) """
    tail = "h0 = Identity(p) " + "".join(block.format(i=i, j=i + 1) for i in range(12)) + "y = Softmax(h12)"
    program = tk.compile(layer(tail, bias=noise(64), variance=np.abs(noise(64)) + 1))
    # The first has no bias, and its result goes through every norm.
    assert (
        sum(launch["flushes_subnormals"] for launch in launches(program) if launch["origins"] != ["p"]) >= 24
    )


def test_every_convolution_of_a_decayed_network_flushes():
    text = """g (float[1, 32, 32, 32] x) => (y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(a)  b = Conv(r, v)
        s = Add(b, x)  y = GlobalAveragePool(s) }"""
    source, x = model(text, w=decayed(32, 32, 3, 3), v=decayed(32, 32, 1, 1)), noise(1, 32, 32, 32)
    program = tk.compile(source)
    assert flushes_every_product(program)
    assert_close(run(program, x=x)[0], run(tk.compile(source, disable=["all"]), x=x)[0])


def test_other_arithmetic_keeps_them():
    x = tk.from_numpy(SUBNORMALS)
    np.testing.assert_array_equal(x * 2 + x, SUBNORMALS * 3)
    assert (x > 0).numpy().all()
    np.testing.assert_array_equal(tk.sum(x, axis=1), SUBNORMALS.sum(axis=1))
    squares = tk.jit(lambda a: tk.sum(a * a, axis=1))(EYE * np.float32(1e-20))
    assert squares.numpy().all()
    doubles = np.full((64, 64), 1e-310)
    np.testing.assert_array_equal(tk.matmul(doubles, np.eye(64)), doubles)


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.float64, "float32"), (np.float32, "float64"), (np.float32, "bool"), (np.float32, "bfloat16")],
)
def test_a_cast_that_is_fused_with_a_product_keeps_them(source, target):
    x = SUBNORMALS.astype(source)
    either = tk.jit(lambda c, a, x: tk.where(c, (a @ a).to(target), x.to(target)))
    result = either(np.zeros(x.shape, bool), EYE, x).numpy()
    assert result.tobytes() == x.astype(getattr(ml_dtypes, target, target)).tobytes()


def test_the_exponential_of_a_product_keeps_them():
    assert tk.jit(lambda a, b: tk.exp(a @ b))(np.full_like(EYE, -95), EYE).numpy().all()


@needs_mxcsr
@pytest.mark.parametrize("mode", [FLUSHING, UPWARD, TRAPPING])
def test_the_callers_mode_changes_nothing_and_is_restored(mode):
    x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    x[::3] = TINY
    doubles, threes = x.astype(np.float64) / 3, np.full_like(x, 3)

    def compute():
        mixed = tk.jit(lambda a: tk.softmax(a @ a, axis=1) + a / 3)
        return [mixed(x), tk.from_numpy(doubles).to("float32"), tk.divide(x, threes)]

    expected = compute()
    with mxcsr(mode):
        results = compute()
        after = float_environment()[7]
    assert after & ~0x3F == mode
    for result, wanted in zip(results, expected, strict=True):
        assert result.numpy().tobytes() == wanted.numpy().tobytes()


@needs_mxcsr
def test_the_mode_is_restored_after_an_error():
    look_up = tk.jit(lambda a, i: tk.take(a, i, axis=0) @ SUBNORMALS)
    with mxcsr(UPWARD):
        with pytest.raises(IndexError):
            look_up(EYE, np.array([0, 256]))
        assert float_environment()[7] & ~0x3F == UPWARD


@needs_mxcsr
def test_workers_do_not_inherit_the_mode():
    script = f"""
import ctypes, numpy as np, tensorkiln as tk
x = np.full(1 << 22, 1e-40, np.float32)
expected = (x + x).tobytes()
libm, words = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
libm.fegetenv(words)
words[7] = {FLUSHING}
libm.fesetenv(words)
tk.set_num_threads(3)
assert all(tk.add(x, x).numpy().tobytes() == expected for _ in range(5))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
