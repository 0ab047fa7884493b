"""The policy for subnormals, and independence from the caller's floating-point mode."""

import ctypes
import platform
import subprocess
import sys
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest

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


@pytest.mark.parametrize("threads", [1, 2])
def test_a_product_flushes_on_every_thread(threads):
    product = tk.jit(lambda a, b: a @ b, threads=threads)
    assert not product(SUBNORMALS, EYE).numpy().any()
    assert not product(EYE * np.float32(1e-20), EYE * np.float32(1e-20)).numpy().any()


def test_a_convolution_flushes():
    x = np.full((1, 8, 8, 8), TINY)
    assert not tk.conv2d(x, np.ones((8, 8, 3, 3), np.float32), padding=1).numpy().any()
    assert not tk.conv2d(x, np.ones((8, 1, 3, 3), np.float32), padding=1, groups=8).numpy().any()


def test_flushing_can_be_switched_off():
    product = tk.jit(lambda a, b: a @ b, disable=["flushing"])
    np.testing.assert_array_equal(product(SUBNORMALS, EYE), SUBNORMALS)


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
        layer = tk.jit(lambda a: tk.softmax(a @ a, axis=1) + a / 3)
        return [layer(x), tk.from_numpy(doubles).to("float32"), tk.divide(x, threes)]

    expected = compute()
    with mxcsr(mode):
        results = compute()
        after = float_environment()[7]
    assert after & ~0x3F == mode
    for result, wanted in zip(results, expected, strict=True):
        assert result.numpy().tobytes() == wanted.numpy().tobytes()


@needs_mxcsr
def test_the_mode_is_restored_after_an_error():
    look_up = tk.jit(lambda a, i: tk.take(a, i, axis=0) @ a)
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
