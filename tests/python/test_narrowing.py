"""What no output needs is not computed."""

import numpy as np
import pytest
from onnx_text import assert_close, model, noise, run

import tensorkiln as tk

W1, W2 = noise(16, 32, seed=1), noise(32, 16, seed=2)


def layers(shape, ending, outputs="y", **constants):
    text = f"""g (float[{shape}] x) => ({outputs}) {{
        a = MatMul(x, w1) r = Relu(a) b = MatMul(r, w2) s = Add(b, x) t = Softmax(s)
        {ending}
    }}"""
    return model(text, w1=W1, w2=W2, **constants)


def expected(x):
    s = np.maximum(x @ W1, 0) @ W2 + x
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def flops(program, x):
    return sum(kernel.flops for kernel in program.profile({"x": x}))


@pytest.mark.parametrize("shape", ["3, 40, 16", "batch, length, 16"])
@pytest.mark.parametrize("token", [0, 7, -1])
def test_one_token_of_many(shape, token):
    source = layers(shape, "y = Gather<axis = 1>(t, i)", i=np.int64(token))
    program, x = tk.compile(source), noise(3, 40, 16)
    assert_close(run(program, x=x)[0], expected(x)[:, token], 1e-4)
    assert flops(program, x) * 30 < flops(tk.compile(source, disable=["narrowing"]), x)


def test_a_token_that_is_not_there_is_still_an_error():
    program = tk.compile(layers("batch, length, 16", "y = Gather<axis = 1>(t, i)", i=np.int64(7)))
    with pytest.raises(tk.Error, match="out of range"):
        program(noise(2, 7, 16))
    assert program(noise(0, 8, 16)).shape == (0, 16)


@pytest.mark.parametrize(("start", "end", "step"), [(-1, 2**62, 1), (2, 5, 1), (1, 2**62, 3), (30, 2, -4)])
def test_slices_at_every_length(start, end, step):
    source = layers("length, 16", "y = Slice(t, p, q, axes, d)", p=[start], q=[end], axes=[0], d=[step])
    program = tk.compile(source)
    for length in (0, 1, 2, 3, 4, 5, 31, 50):
        x = noise(length, 16)
        assert_close(run(program, x=x)[0], expected(x)[start:end:step], 1e-4)


def test_readers_that_want_different_rows_both_get_them():
    source = layers("9, 16", "y = Gather(t, i) z = Gather(b, j)", "y, z", i=np.int64(2), j=np.int64(5))
    x = noise(9, 16)
    y, z = run(source, x=x)
    assert_close(y, expected(x)[2], 1e-4)
    assert_close(z, (np.maximum(x @ W1, 0) @ W2)[5], 1e-4)


def test_a_slice_of_the_padding_and_the_edge():
    ending = "padded = Pad(t, pads) y = Slice(padded, p, q)"
    x = noise(20, 16)
    [y] = run(layers("20, 16", ending, pads=[2, 0, 0, 0], p=[1], q=[4]), x=x)
    assert_close(y, np.pad(expected(x), [(2, 0), (0, 0)])[1:4], 1e-4)
