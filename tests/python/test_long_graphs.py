"""Long and wide graphs compile on a small stack, and are right. `./dev bench scaling` times them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx_text import assert_close, assert_same, model, noise, run

import tensorkiln as tk
from bench import long_graphs, scaling


def on_a_small_stack(function):
    usual = threading.stack_size(scaling.STACK_BYTES)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function).result()
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize("family", long_graphs.FAMILIES)
def test_a_long_graph_is_right(family):
    source = long_graphs.build(
        family, {"chain": 5000, "layers": 150, "branches": 100, "data_sizes": 300}.get(family, 1200)
    )
    feeds = {
        port.name: noise(port.type.tensor_type.shape.dim[0].dim_value or 3 - i % 4, long_graphs.WIDTH, seed=i)
        for i, port in enumerate(source.graph.input)
    }
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(source.SerializeToString(), options).run(None, feeds)
    results = on_a_small_stack(lambda: run(tk.compile(source, threads=1), **feeds))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, 1e-4)


def test_a_wide_mean_of_halves_is_rounded_once():
    source = model(f"g (float16[2] x) => (float16 y) {{ y = Mean({', '.join(['x'] * 2000)}) }}")
    assert_same(run(source, x=np.float16([1001, 60000]))[0], np.float16([1001, 60000]))
