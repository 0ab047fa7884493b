"""`--precision` and `--calibration`, and integers in the profile."""

import json
import math
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from kiln_outsider import notes_of
from small_models import noise, parse

import tensorkiln as tk
from bench.corpus import relative_error
from tensorkiln._cli import calibration, profile, trade
from tensorkiln._cli.inputs import Port
from tensorkiln._cli.terminal import Report

W, X = noise(256, 512, seed=1), noise(32, 256)
SAMPLES = [noise(32, 256, seed=seed) for seed in (2, 3, 4)]


@pytest.fixture(autouse=True)
def files(cli):
    graph = """g (float[32, 256] x) => (float[32, 512] y, int64[32, 1] best) {
        [product] y = MatMul(x, w)
        best = ArgMax<axis = 1>(y)
    }"""
    onnx.save(parse(graph, w=W), "layer.onnx")
    np.save("x.npy", X)
    Path("samples").mkdir()
    for i, sample in enumerate(SAMPLES):
        np.savez(f"samples/{i}.npz", x=sample)


def result_of(cli, arguments):
    cli(f"run {arguments} -i x.npy -o out.npz")
    return dict(np.load("out.npz"))


def test_run_rounds_only_when_asked(cli):
    assert relative_error(result_of(cli, "layer.onnx")["y"], X @ W) < 1e-5
    assert 1e-4 < relative_error(result_of(cli, "layer.onnx --precision int8")["y"], X @ W) < 0.03


@pytest.mark.parametrize("source", ["layer.onnx", "layer.kiln"])
def test_compile_saves_quantised_weights(cli, source):
    whole = cli.json("compile layer.onnx")["bytes"]
    assert cli.json(f"compile {source} --precision int8 -o small.kiln")["bytes"] < 0.4 * whole
    expected = result_of(cli, f"{source} --precision int8")["y"]
    np.testing.assert_array_equal(result_of(cli, "small.kiln")["y"], expected)


@pytest.mark.parametrize("target", ["avx2-vnni", "avx512-vnni", "neon-dot"])
def test_the_targets_with_dot_instructions(cli, target):
    assert target in re.sub(r"\s", "", cli("compile --help"))
    cli(f"compile layer.onnx --precision int8 --target {target}")
    assert notes_of(Path("layer.kiln")).target == target


def test_inspect_names_the_precision(cli):
    assert "int8" not in cli.json("inspect layer.onnx --kernels")["kernels"]
    assert "int8" in cli.json("inspect layer.onnx --kernels --precision int8")["kernels"]


@pytest.mark.parametrize("paths", ["samples", "samples/0.npz samples/1.npz samples/2.npz", "stack.npy"])
def test_every_sample_reaches_the_compiler(cli, monkeypatch, paths):
    np.save("stack.npy", np.concatenate(SAMPLES))
    Path("samples/notes.txt").write_text("not an array")
    read, real = [], calibration.samples

    def recorded(*arguments):
        for feeds in real(*arguments):
            read.append(feeds["x"])
            yield feeds

    monkeypatch.setattr(calibration, "samples", recorded)
    result = result_of(cli, f"layer.onnx --precision int8 --calibration {paths}")
    np.testing.assert_array_equal(read, SAMPLES)
    program = tk.compile("layer.onnx", precision="int8", calibration=[{"x": x} for x in SAMPLES])
    np.testing.assert_array_equal(result["y"], program.run({"x": X})["y"].numpy())


def test_a_named_batch_is_not_split():
    ports = {"x": Port(tk.TensorDesc(("n", 256), "float32"), has_shape=True, has_default=False)}
    assert [feeds["x"].shape for feeds in calibration.samples([Path("x.npy")], ports)] == [X.shape]


def test_bench_shows_the_trade(cli):
    exact, rounded = result_of(cli, "layer.onnx"), result_of(cli, "layer.onnx --precision int8")
    found = cli.json("bench layer.onnx --precision int8 --runs 7 -i x.npy")
    assert (found["runs"], found["precision"], found["baseline"]["precision"]) == (7, "int8", "float32")
    assert found["errors"] == pytest.approx(
        {"y": relative_error(rounded["y"], exact["y"]), "best": np.mean(rounded["best"] != exact["best"])}
    )
    assert W.size <= found["weight_bytes"] <= 0.4 * found["baseline"]["weight_bytes"]

    out = cli("bench layer.onnx --precision int8 --runs 1")
    assert re.search(r"int8 +float32\nmedian .*x the speed\nweights .* 0\.\d\d of the size\nerror of y ", out)
    assert "the errors are on made-up inputs" in out


@pytest.mark.parametrize(
    ("ours", "exact", "error"),
    [
        ([3, 5, math.nan, math.inf], [3, 4, math.nan, math.inf], 0.2),
        ([0.0], [0.0], 0),
        ([1.0], [0.0], math.inf),
        ([3, math.nan], [3, 4.0], math.inf),
        ([3.0], [3, 4.0], math.inf),
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
    ],
)
def test_an_outputs_error(ours, exact, error):
    assert trade.error_of(np.array(ours), np.array(exact))[0] == pytest.approx(error)


def test_the_profile_has_each_kernels_precision(cli):
    found = cli.json("bench layer.onnx --precision int8 --runs 1 --profile")
    [product] = [kernel for kernel in found["kernels"] if kernel["integer_ops"]]
    assert "product" in product["nodes"]
    assert product["precision"].startswith("int8")
    assert product["integer_ops"] == 2 * len(X) * W.size
    events = json.loads(Path(found["saved"]).read_text())["traceEvents"]
    assert [it["args"]["precision"] for it in events] == [it["precision"] for it in found["kernels"]]


def test_integer_operations_count_against_the_integer_peak(capsys):
    def kernel(**work):
        return profile.KernelProfile(name="k", nodes=[], calls=1, seconds=1, spans=[], **work)

    kernels = [
        kernel(flops=70, integer_ops=20, bytes=1),
        kernel(flops=210, integer_ops=200, bytes=1),
        kernel(flops=40, integer_ops=40, bytes=9),
        kernel(flops=50, integer_ops=0, bytes=1),
    ]
    limits = profile.Limits(flops_per_second=100, bytes_per_second=10, integer_ops_per_second=400)
    profile.show(kernels, limits, Report(as_json=False))
    assert [line.split()[5:-1] for line in capsys.readouterr().out.splitlines()[2:]] == [
        ["55%", "FMA", "5%", "int8+float"],
        ["60%", "integer", "50%", "int8"],
        ["90%", "memory", "10%", "int8"],
        ["50%", "FMA", "float"],
        ["64%", "FMA", "16%"],
    ]


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("run layer.onnx --precision int7", ["int7", "int8"]),
        ("run layer.onnx --calibration samples", ["--calibration needs --precision"]),
        ("run layer.onnx --precision int8 --calibration absent", ["--calibration", "'absent'"]),
        ("run layer.onnx --precision int8 --calibration empty", ["'empty' has no .npy"]),
        ("run layer.onnx --precision int8 --calibration other.npz", ["--calibration", "'z'", "other.npz"]),
        ("run layer.onnx --precision int8 --calibration narrow.npy", ["'x'", "255"]),
        ("compile layer.onnx --precision int8 --calibration samples -o samples/1.npz", ["would overwrite"]),
        ("inspect layer.onnx --precision int8 --draw after", ["only with --kernels"]),
    ],
)
def test_a_mistake_is_one_line(cli, command, parts):
    Path("empty").mkdir()
    np.savez("other.npz", z=X)
    np.save("narrow.npy", X[:, 1:])
    line = cli.error(command)
    for part in parts:
        assert part in line
