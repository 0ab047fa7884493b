"""Varied saved programs, in a process that has only libtensorkiln_runtime."""

import re
import warnings

import ml_dtypes
import numpy as np
import pytest
from onnx_text import assert_same, model, noise, run
from resources import in_a_new_process
from small_runtime import run_all

import tensorkiln as tk
from tensorkiln import cpp_extension

W, X = noise(128, 128), noise(2, 128)
SUM = "g (float[a, b] x, int64[1] axes) => (float y) { [total] y = ReduceSum(x, axes) }"


@tk.custom_op("local", "AddTable")
def add_table(x):
    return x + W[0]


def case(text, feeds, **constants):
    return model(text, opset=21, ir_version=10, **constants), feeds


RUN = {
    "a branch": case(
        """g (float[n, 128] x, bool c) => (float y) { y = If(c) <
            then_branch = a () => (float p) { p = MatMul(x, w) },
            else_branch = b () => (float q) { q = Gemm<transB = 1>(x, w) }> }""",
        {"x": X, "c": False},
        w=W,
    ),
    "a loop on constants": case(
        """g (float[n] x) => (float y) {
            grown = Loop(count, yes, w) <body = b (int64 i, bool c, float[m] a) => (bool d, float[p] e) {
                d = Identity(c)  e = Concat<axis = 0>(a, a) }>
            y = Concat<axis = 0>(x, grown) }""",
        {"x": X[0]},
        w=W[0],
        count=3,
        yes=True,
    ),
    "sizes from data": case(
        """g (float[n] x) => (int64 i, float u, float top, int64 j) {
            i = NonZero(mask)  u = Unique(x)  top, j = TopK(u, k) }""",
        {"x": X[0].round()},
        mask=W[0] > 0,
        k=[2],
    ),
    "equal bytes, and none": case(
        """g (float[n, 128] x, float[128, 128] default) => (float y, float z, int32 bits, float none) {
            h = MatMul(x, default)  y = MatMul(h, w)  z = Transpose(tall) }""",
        {"x": X},
        default=W,
        w=W,
        tall=W.reshape(256, 64),
        bits=W.view(np.int32),
        none=noise(0, 3),
    ),
    "four bits": case(
        "g (float[n, 127] x) => (float y) { d = DequantizeLinear(w, scale)  y = MatMul(x, d) }",
        {"x": X[:, 1:]},
        w=W[1:, 1:].astype(ml_dtypes.int4),
        scale=np.float32(0.5),
    ),
    "an append, and a custom operator": case(
        """g (float[2, p, 128] past, float[2, 1, 128] x) => (float present) {
            new = local.AddTable(x)  present = Concat<axis = 1>(past, new) }""",
        {"past": noise(2, 3, 128), "x": X[:, None]},
    ),
}

REFUSED = {
    "load: .* needs the compiler.* axes of node 'total'": case(SUM, {}),
    "run: .* default value of 'axes'; feeding it needs the compiler": case(
        SUM, {"x": X, "axes": [1]}, axes=[0]
    ),
    "run: .* must be 128.* sizes with one name differ, that needs the compiler": case(
        "g (float[n] a, float[n] b) => (float y) { y = Add(a, b) }", {"a": X[0], "b": X[0, :1]}
    ),
    "run: .* a size computed for shape is 0.* needs the compiler": case(
        """g (float[a, 128] x, float[b] z) => (float y) {
            n = Shape(z)  s = Concat<axis = 0>(n, k)  y = Reshape(x, s) }""",
        {"x": X, "z": noise(0)},
        k=[128],
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path, cases = tmp_path_factory.mktemp("small") / "model.kiln", {}
    for name, (source, feeds) in (RUN | REFUSED).items():
        with warnings.catch_warnings(action="ignore"):
            tk.compile(source).save(path)
        cases[name] = path.read_bytes(), feeds
    return in_a_new_process(run_all, cpp_extension.library_paths()[0], cases)


@pytest.mark.parametrize("name", RUN)
def test_it_gives_the_bits_that_the_original_does(results, name):
    source, feeds = RUN[name]
    assert not isinstance(results[name], str), results[name]
    for result, expected in zip(results[name], run(source, **feeds), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("message", REFUSED)
def test_it_says_what_needs_the_compiler(results, message):
    assert re.match(message, results[message])
