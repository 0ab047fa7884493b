"""Small ONNX models, written in the standard's text syntax."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

import tensorkiln as tk


def model(text, opset=19, ir_version=9, **constants):
    """A graph and any functions after it. A list of integers is an int64 initializer."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>'
    result = onnx.parser.parse_model(header + text)
    for name, value in constants.items():
        result.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return result


def run(source, **inputs):
    """The outputs of a model or program, as a list of arrays."""
    program = source if hasattr(source, "run") else tk.compile(source)
    outputs = program.run({k: np.asarray(v) for k, v in inputs.items()})
    return [value.to("cpu").numpy() for value in outputs.values()]


def f32(values):
    return np.array(values, dtype=np.float32)


def counting(*shape):
    """Every element differs, so a wrong index shows."""
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
