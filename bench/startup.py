"""Time from the start of a process to its first result, and its peak memory, beside ONNX Runtime."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import corpus, options, timing
from bench.peers import US
from bench.table import Table

PEER = "onnxruntime"


def _new_process(runtime: str, model: corpus.Model, threads: int, folder: Path) -> tuple[float, int]:
    """The seconds until its first result, and its peak bytes."""
    command: list[str | Path] = [
        sys.executable,
        "-m",
        "bench.first_result",
        runtime,
        model.path.absolute(),
        str(threads),
        folder,
    ]
    environment = {**os.environ, "TENSORKILN_CACHE_DIR": str(folder), "TENSORKILN_NUM_THREADS": str(threads)}
    start = time.monotonic()
    finished, peak = subprocess.check_output(
        command, cwd=Path(__file__).parent.parent, env=environment
    ).split()
    corpus.check(runtime, np.load(folder / "output.npy"), model.expected)
    return float(finished) - start, int(peak)


def measure(model: corpus.Model, threads: int, rounds: int) -> tuple[timing.Timings, dict[str, int]]:
    """The times, and the highest peak, of "cold", "cached" and the peer."""
    runtimes = {PEER: PEER, "cold": US, "cached": US}
    times: dict[str, list[float]] = {name: [] for name in runtimes}
    peaks = dict.fromkeys(runtimes, 0)
    model.path.read_bytes()  # Into the page cache, for everyone.
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "inputs.npz"), allow_pickle=False, **model.inputs)
            for name, runtime in runtimes.items():
                seconds, peak = _new_process(runtime, model, threads, Path(folder))
                times[name].append(seconds)
                peaks[name] = max(peaks[name], peak)
    return timing.Timings(times), peaks


def main(argv: list[str]) -> None:
    given = options.parser("startup", __doc__, 5, corpus.EXPORTED).parse_args(argv)
    models = {name: corpus.load(name, given.models_dir) for name in given.names}
    options.start(given)
    print("Cold is with an empty cache, and fills it. Ratios are over ONNX Runtime's: lower is better.\n")
    times = ["onnxruntime, s", "cold, s", "ratio", "cached, s", "ratio"]
    table = Table(["model".ljust(20), *times, "onnxruntime, MiB", "cold, MiB", "cached, MiB"])
    for name, model in models.items():
        timings, peaks = measure(model, given.threads, given.rounds)
        cells = [name, f"{timings.seconds(PEER):.2f}"]
        for kind in ("cold", "cached"):
            cells += [f"{timings.seconds(kind):.2f}", f"{timings.speedup(PEER, over=kind):.2f}x"]
        table.add([*cells, *(str(peak >> 20) for peak in peaks.values())])
