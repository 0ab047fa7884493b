"""The benchmark's own arithmetic, and the demo. Nothing here asserts a speed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import noise, parse

import tensorkiln as tk
from bench import accuracy, corpus, models, peers, quantised, roofline, samples, startup, timing


@pytest.fixture
def model(tmp_path):
    graph = """g (float[n, 4, 5, 5] x) => (float[a, b] y) {
        features = Conv<group = 2>(x, filters)
        rows = Flatten(features)
        hidden = MatMul(rows, w)
        y = Gemm<transA = 1>(hidden, rows)
    }"""
    path = tmp_path / "model.onnx"
    onnx.save(parse(graph, filters=noise(6, 2, 3, 3), w=noise(54, 7)), path)
    inputs = {"x": noise(2, 4, 5, 5)}
    return corpus.Model(path, inputs, peers.load_onnxruntime(path, 1)(inputs))


def test_flops_follow_the_real_shapes(model):
    assert roofline.count_flops(model.path, model.inputs) == 2 * (2 * 54 * 18 + 2 * 7 * 54 + 7 * 54 * 2)


def test_a_speedup_is_the_median_of_each_rounds_ratio():
    timings = timing.Timings({"ours": [1.0, 10.0, 4.0], "theirs": [2.0, 20.0, 3.0]})
    assert timings.speedup("ours", over="theirs") == 2


def test_no_wrong_result_passes_for_a_small_error():
    expected = np.float32([3, 4])
    assert corpus.relative_error(np.float32([3, 5]), expected) == pytest.approx(0.2)
    assert corpus.relative_error(np.float32([3, np.nan]), expected) == np.inf
    assert corpus.relative_error(expected[None], expected) == np.inf


def test_outputs_are_checked_before_anything_is_timed(model):
    loaders = {peers.US: peers.load_tensorkiln, "peer": peers.load_onnxruntime}
    assert len(models.measure(model, loaders, threads=1, rounds=2).timings.rounds["peer"]) == 2
    loaders["peer"] = lambda path, threads: lambda inputs: model.expected * 1.01
    with pytest.raises(SystemExit, match="peer is wrong"):
        models.measure(model, loaders, threads=1, rounds=2)


def test_a_quantised_file_is_held_against_the_references_error(model):
    def off_by(share):
        return lambda path, threads: lambda inputs: model.expected * (1 + share)

    def refuse(path, threads):
        raise RuntimeError("no such operator")

    loaders = {peers.US: off_by(0.03), quantised.REFERENCE: off_by(0.02), "peer": refuse}
    result = quantised.measure(quantised.Case(model), loaders, threads=1, rounds=1)
    assert result.errors == pytest.approx({peers.US: 0.03, quantised.REFERENCE: 0.02}, rel=1e-3)
    with pytest.raises(SystemExit, match="tensorkiln is wrong"):
        quantised.measure(quantised.Case(model), loaders | {peers.US: off_by(0.05)}, threads=1, rounds=1)
    with pytest.raises(RuntimeError, match="no such operator"):
        quantised.measure(quantised.Case(model), loaders | {peers.US: refuse}, threads=1, rounds=1)


def test_accuracy_is_over_the_real_tokens_of_every_case():
    cases = [
        (
            {"attention_mask": np.array([[1, 0]]), "y": np.float32([[[3], [9]]])},
            {"y": np.float32([[[3], [0]]])},
        ),
        ({"attention_mask": np.array([[1]]), "y": np.float32([[[5]]])}, {"y": np.float32([[[4]]])}),
    ]
    assert accuracy.errors(lambda inputs: [inputs["y"]], cases) == {"y": pytest.approx(0.2)}


def test_nothing_that_calibrates_a_model_tests_it():
    assert not {*samples.CALIBRATION_PHOTOGRAPHS} & {*samples.TEST_PHOTOGRAPHS}
    assert not {*samples.CALIBRATION_SENTENCES} & {*samples.TEST_SENTENCES}


def test_new_processes_are_checked_too(model, tmp_path):
    saved = tmp_path / "model.kiln"
    tk.compile(model.path).save(saved)
    timings, peaks = startup.measure(model, saved, threads=1, rounds=1)
    assert list(timings.rounds) == list(peaks) == ["onnxruntime", "saved", "cold", "cached"]
    with pytest.raises(SystemExit, match="is wrong"):
        startup.measure(
            corpus.Model(model.path, model.inputs, model.expected * 1.01), saved, threads=1, rounds=1
        )


def test_the_demo_runs_with_no_network(tmp_path):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "examples.demo", "clay in a kiln"]
    out = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    assert "No network" in out
    assert "Potters fire clay" in out.partition("Query:")[2].splitlines()[2]
    assert "ONNX Runtime's speed" in out
    size, error = map(float, re.search(r"In int8 .* ([\d.]+) of the size, .* by ([\d.]+)\.", out).groups())
    assert size <= 0.4
    assert 0 < error < 0.04


@pytest.mark.parametrize(
    "arguments",
    [["operators", "Exp", "--dtype", "float64"], pytest.param(["functions", "exp"], marks=pytest.mark.torch)],
)
def test_a_recipe_is_timed_in_every_column(arguments):
    command = [sys.executable, "-m", "bench", *arguments, "--rounds", "1"]
    text = subprocess.check_output(command, cwd=Path(corpus.__file__).parent.parent, text=True)
    assert re.search(rf"\| {arguments[1]} +(\| +[\d.]+x ){{4}}", text)
