"""Running one node, or a whole model, both here and in ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx_text import model, run

import tensorkiln as tk


class Constant:
    """Marks an input as an initializer."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def one_node(operator, inputs, outputs=1, domain="com.microsoft", version=21, **attributes):
    """A model and its feed. An input of None is left out. Each axis but the last of a fed input is named.

    `outputs` is their number, or a flag for each.
    """
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    results = [
        f"out{i}" if on else "" for i, on in enumerate([1] * outputs if isinstance(outputs, int) else outputs)
    ]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    feed = {name: np.asarray(value) for name, value in given.items() if not isinstance(value, Constant)}
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(value.dtype), declared_shape(name, value)
        )
        for name, value in feed.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        "g",
        ports,
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(value.value, name) for name, value in given.items() if name not in feed],
    )
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def declared_shape(name, value):
    return [size if axis == value.ndim - 1 else f"{name}_{axis}" for axis, size in enumerate(value.shape)]


def session_of(source):
    """With no rewrites, which may quantise what the model does not.

    Without VNNI, its products of uint8 and full-range int8 saturate, so tests avoid that pair.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = source.SerializeToString() if hasattr(source, "SerializeToString") else str(source)
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def assert_agrees(source, feed, tolerance=2e-5):
    """Relative to the largest value of each output, or for an integer output in its own units."""
    program = tk.compile(source)
    for actual, wanted in zip(program.run(feed).values(), session_of(source).run(None, feed), strict=True):
        assert (actual.shape, str(actual.dtype)) == (wanted.shape, wanted.dtype.name)
        scale = np.abs(wanted).max(initial=0, where=np.abs(wanted) < 1e3) if wanted.dtype.kind == "f" else 1
        np.testing.assert_allclose(
            actual.numpy().astype(float), wanted.astype(float), rtol=1e-6, atol=tolerance * float(scale)
        )
    return program


def check(operator, *inputs, tolerance=2e-5, **attributes):
    return assert_agrees(*one_node(operator, inputs, **attributes), tolerance)


def checker(source, **constants):
    """A function that runs the model optimised and not, and compares both with ONNX Runtime."""
    source = model(source, **constants) if isinstance(source, str) else source
    peer = session_of(source)
    programs = [tk.compile(source), tk.compile(source, disable=["all"])]

    def check(**inputs):
        expected = peer.run(None, {name: np.asarray(value) for name, value in inputs.items()})
        for program in programs:
            for actual, wanted in zip(run(program, **inputs), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)

    check.program = programs[0]
    return check


class Random:
    def __init__(self, seed=0):
        self.generator = np.random.default_rng(seed)

    def reals(self, *shape, dtype="float32"):
        return self.generator.standard_normal(shape).astype(dtype)

    def scales(self, *shape, dtype="float32"):
        return np.asarray(self.generator.uniform(0.01, 0.05, shape), dtype)

    def integers(self, low, high, *shape, dtype="int32"):
        return np.asarray(self.generator.integers(low, high, shape)).astype(dtype)

    def codes(self, *shape, dtype="uint8"):
        return self.integers(0, 256, *shape, dtype="uint8").view(dtype)
