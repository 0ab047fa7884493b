"""Random networks of middling size give ONNX Runtime's results, and the same bits on any number of threads.

`TENSORKILN_TEST_SEEDS=FIRST:COUNT` runs other seeds. A failure prints its graph.
"""

import os

import numpy as np
import onnx.printer
import pytest
from host_cpu import target_for
from onnx import helper
from onnxruntime_oracle import session_of
from random_networks import random_network
from reports import launches

import tensorkiln as tk

FIRST, COUNT = map(int, os.environ.get("TENSORKILN_TEST_SEEDS", "0:20").split(":"))


def on_one_thread(program, feed):
    threads = tk.get_num_threads()
    tk.set_num_threads(1)
    try:
        return program.run(feed)
    finally:
        tk.set_num_threads(threads)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_network_agrees_with_onnx_runtime(seed, monkeypatch):
    monkeypatch.setenv("TENSORKILN_TARGET", target_for(seed))
    network = random_network(seed)
    model = network.model()
    print(onnx.printer.to_text(helper.make_graph(network.nodes, "g", network.inputs, [])))
    program, session = tk.compile(model), session_of(model)
    for trial in network.trials:
        print(trial)
        feed = network.feed(trial)
        results, alone = program.run(feed), on_one_thread(program, feed)
        for name, expected in zip(results, session.run(list(results), feed), strict=True):
            actual = results[name].numpy()
            assert actual.shape == expected.shape
            assert np.abs(actual - expected).max(initial=0) <= 5e-5 * np.abs(expected).max(initial=0)
            assert np.array_equal(actual, alone[name].numpy())


def test_the_networks_reach_the_paths_that_they_are_for():
    missing = {"unrolled", "row_bands", "row_tiles", "reduction_window", "shortcut"}
    for seed in range(200):
        program = tk.compile(random_network(seed).model())
        missing = {path for path in missing if not launches(program, path)}
        if not missing:
            break
    assert not missing
