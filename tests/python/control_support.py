"""Checking a model with control flow against ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx_text import model, run

import tensorkiln as tk


def checker(source, **constants):
    """A function that runs the model optimised and not, and compares both with ONNX Runtime."""
    source = model(source, **constants) if isinstance(source, str) else source
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(source.SerializeToString(), options)
    programs = [tk.compile(source), tk.compile(source, disable=["all"])]

    def check(**inputs):
        expected = peer.run(None, {name: np.asarray(value) for name, value in inputs.items()})
        for program in programs:
            for actual, wanted in zip(run(program, **inputs), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)

    check.program = programs[0]
    return check


def weight_bytes(program):
    return int(program.explain().split("weights: ")[1].split()[0])
