"""precision="int8" on float models, beside ONNX Runtime and Tensorkiln in float32."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tensorkiln as tk
from bench import corpus, options, timing
from bench.peers import US, Array, load_onnxruntime, runner_of
from bench.table import Table
from tensorkiln import _core

PEER = "onnxruntime"
PLAIN, CALIBRATED = "no data", "calibrated"
_CONVOLUTIONAL = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny")
_CALIBRATION_SAMPLES = 8
_WRONG = 0.5
"""Random weights amplify rounding far more than trained ones, which the accuracy suite has."""


@dataclass(frozen=True)
class Row:
    """The ratios are over float32's."""

    seconds: float
    over_peer: float
    over_ourselves: float
    error: float
    weights: float
    file: float


def _other_noise(model: corpus.Model) -> Iterator[dict[str, Array]]:
    """Of the distribution that the model's own images have."""
    random = np.random.default_rng(1)
    for _ in range(_CALIBRATION_SAMPLES):
        yield {name: random.standard_normal(x.shape, np.float32) for name, x in model.inputs.items()}


def _sizes(program: tk.Program) -> Array:
    """The bytes of its weights in memory, and of its file."""
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "model.kiln"))
        return np.array([_core._report(program)["weight_bytes"], path.stat().st_size])


def measure(model: corpus.Model, calibrates: bool, threads: int, rounds: int) -> dict[str, Row]:
    compile = partial(tk.compile, model.path, threads=threads, cache=False)
    full, programs = compile(), {PLAIN: compile(precision="int8")}
    if calibrates:
        programs[CALIBRATED] = compile(precision="int8", calibration=_other_noise(model))
    runners = {kind: runner_of(program) for kind, program in programs.items()}
    runners |= {US: runner_of(full), PEER: load_onnxruntime(model.path, threads)}
    errors = {
        name: corpus.check(
            name, run(model.inputs), model.expected, _WRONG if name in programs else corpus.TOLERANCE
        )
        for name, run in runners.items()
    }
    timings = timing.compare({name: partial(run, model.inputs) for name, run in runners.items()}, rounds)
    full_sizes, rows = _sizes(full), {}
    for kind, program in programs.items():
        weights, file = _sizes(program) / full_sizes
        speedups = timings.speedup(kind, over=PEER), timings.speedup(kind, over=US)
        rows[kind] = Row(timings.seconds(kind), *speedups, errors[kind], weights, file)
    return rows


def main(argv: list[str]) -> None:
    given = options.parser("precision", __doc__, timing.ROUNDS, corpus.EXPORTED).parse_args(argv)
    models = {name: corpus.load(name, given.models_dir) for name in given.names}

    options.start(given)
    print(f"Batch 1. The measured integer peak is {_core._measure_integer_peak() / 1e9:.0f} GOP/s.")
    print("Speed is the median of the rounds' ratios; above 1, int8 is faster. Sizes are over float32's.")
    print(f"Calibration is on {_CALIBRATION_SAMPLES} other inputs.\n")
    speeds = [f"vs {PEER} float32", "vs our float32"]
    table = Table(["model".ljust(20), "int8 with ", "time, ms", *speeds, "L2 error", "weights", ".kiln size"])
    results = []
    for name, model in models.items():
        results.append(measure(model, name in _CONVOLUTIONAL, given.threads, given.rounds))
        for kind, row in results[-1].items():
            speeds = [f"{row.over_peer:.2f}x", f"{row.over_ourselves:.2f}x"]
            sizes = [f"{row.weights:.2f}", f"{row.file:.2f}"]
            table.add([name, kind, f"{row.seconds * 1e3:.2f}", *speeds, f"{row.error:.4f}", *sizes])
    if len(results) == 1:
        return
    for kind in dict.fromkeys(kind for rows in results for kind in rows):
        chosen = [rows.get(kind, rows[PLAIN]) for rows in results]
        columns = zip(*((row.over_peer, row.over_ourselves) for row in chosen), strict=True)
        means = [f"{statistics.geometric_mean(column):.2f}x" for column in columns]
        table.add(["geometric mean", kind, "", *means, "", "", ""])
    if any(CALIBRATED in rows for rows in results):
        print("\nBoth means are over every model: in the second, the convolutional ones are calibrated.")
