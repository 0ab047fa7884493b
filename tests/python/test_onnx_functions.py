"""Functions that a model defines for itself."""

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run

import tensorkiln as tk


def function(text, opset=19, overload=""):
    named = f', overload: "{overload}"' if overload else ""
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]{named}>\n{text}\n'


def test_attributes_pass_through_calls_and_have_defaults():
    source = model(
        """g (float[2] x) => (float[2] a, float[2] b, float[2] c) {
            a = local.Outer<slope = 0.5>(x)  b = local.Outer(x)  c = local.Plain(x) }"""
        + function("Outer <slope> (x) => (y) { y = local.Inner<alpha: float = @slope>(x) }")
        + function("Inner <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }")
        + function("Plain <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }")
    )
    for actual, slope in zip(run(source, x=f32([-4, 4])), [0.5, 0.25, 0.01], strict=True):
        assert_close(actual, f32([-4 * slope, 4]))


def test_overloads_and_a_functions_own_opset():
    source = model(
        "g (float[2, 2, 2] x) => (float[] a, float[] b) { a = local.F:old(x)  b = local.F:new(x) }"
        + function("F (x) => (y) { y = Softmax<axis = 1>(x) }", 11, "old")
        + function("F (x) => (y) { y = Softmax<axis = 1>(x) }", 19, "new"),
        ir_version=10,
    )
    x = noise(2, 2, 2)
    old, new = run(source, x=x)
    assert_close(old, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))
    assert_close(new, np.exp(x) / np.exp(x).sum(1, keepdims=True))


def test_optional_inputs_unused_outputs_and_clashing_names():
    source = model(
        """g (float[4] x, float high) => (float[4] y, float[4] t) {
            t = Neg(x)  u = local.Limit(x, "", high)  "", y = local.Limit(u) }"""
        + function("Limit (t, low, high) => (x, y) { x = Clip(t, low, high)  y = Add(x, t) }")
    )
    y, t = run(source, x=counting(4), high=f32(2))
    assert_same(y, f32([0, 2, 4, 4]))
    assert_same(t, -counting(4))


def test_a_function_with_control_flow_is_called_from_a_loop():
    source = model(
        """g (int64 m, float[2] x) => (float[2] y) {
            y = Loop(m, "", x) <body = b (int64 i, bool go, float[] v) => (bool more, float[] next) {
                more = Identity(go)
                next = local.Step<by = 10.0>(i, v) }> }"""
        + function("""Step <by> (i, v) => (next) {
            c = Cast<to = 9>(i)
            next = If(c) <then_branch = t () => (float[] a) {
                              k = Constant<value_float: float = @by>()  a = Mul(v, k) },
                          else_branch = f () => (float[] b) { b = Neg(v) }> }""")
    )
    assert_same(run(source, m=3, x=f32([1, 2]))[0], f32([-100, -200]))


def test_recursion_is_refused_by_name():
    source = model(
        "g (float[2] x) => (float[2] y) { y = local.Ping(x) }"
        + function("Ping (x) => (y) { y = local.Pong(x) }")
        + function("Pong (x) => (y) { y = local.Ping(x) }")
    )
    with pytest.raises(ValueError, match="the function 'Ping' calls itself"):
        tk.compile(source)
