"""Long and wide graphs compile on a small stack, and are right. `./dev bench scaling` times them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, model, noise, run
from onnxruntime_oracle import session_of
from reports import report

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
    expected = session_of(source).run(None, feeds)
    results = on_a_small_stack(lambda: run(tk.compile(source, threads=1), **feeds))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, 1e-4)


def test_a_wide_mean_of_halves_is_rounded_once():
    source = model(f"g (float16[2] x) => (float16 y) {{ y = Mean({', '.join(['x'] * 2000)}) }}")
    assert_same(run(source, x=np.float16([1001, 60000]))[0], np.float16([1001, 60000]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_layers_that_differ_only_in_numbers_share_their_code(dtype):
    name = {"float16": "float16", "float32": "float", "float64": "double"}[dtype]
    layers = "".join(
        f"p{k} = MatMul(v{k}, w) q{k} = Mul(p{k}, s{k}) r{k} = Max(q{k}, low) v{k + 1} = Add(r{k}, b{k}) "
        for k in range(40)
    )
    numbers = {f"s{k}": 0.7 + k / 64 for k in range(40)} | {f"b{k}": (k - 19.5) / 256 for k in range(40)}
    constants = {**numbers, "low": -3, "w": np.eye(8)[np.arange(8) - 1]}
    source = model(
        f"g ({name}[n, 8] v0) => ({name} v40) {{ {layers} }}",
        **{key: np.asarray(value, dtype) for key, value in constants.items()},
    )
    shared, apart = tk.compile(source), tk.compile(source, disable=["sharing"])
    # In float16, the last layer alone rounds its result.
    assert report(shared)["kernels"] == report(apart)["kernels"] - (38 if dtype == "float16" else 39)
    x = noise(7, 8).astype(dtype)
    assert_same(run(shared, v0=x)[0], run(apart, v0=x)[0])


def test_an_index_that_sums_hundreds_of_sizes_fits_a_small_stack():
    builder = long_graphs.Builder()
    joined = builder("Concat", builder.input(1), *(builder.input(f"n{i}") for i in range(500)), axis=0)
    source = builder.model(
        builder("Slice", builder("Shape", joined), builder.constant([0]), builder.constant([1]))
    )
    feeds = {port.name: noise(1 + i % 3, long_graphs.WIDTH) for i, port in enumerate(source.graph.input)}
    result = on_a_small_stack(lambda: run(tk.compile(source, threads=1), **feeds))
    assert result[0].tolist() == [sum(map(len, feeds.values()))]
