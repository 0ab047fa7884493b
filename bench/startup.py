"""Time from the start of a process to its first result, and its peak memory, beside ONNX Runtime."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorkiln as tk
from bench import corpus, options, timing
from bench.peers import US
from bench.table import Table

PEER = "onnxruntime"
KINDS = ("cold", "cached", "saved")


def _new_process(runtime: str, path: Path, threads: int, folder: Path) -> tuple[float, int]:
    """The seconds until its first result, and its peak bytes."""
    command = [sys.executable, "-m", "bench.first_result", runtime, str(path), str(threads), str(folder)]
    environment = {**os.environ, "TENSORKILN_CACHE_DIR": str(folder), "TENSORKILN_NUM_THREADS": str(threads)}
    start = time.monotonic()
    finished, peak = subprocess.check_output(
        command, cwd=Path(__file__).parent.parent, env=environment
    ).split()
    return float(finished) - start, int(peak)


def measure(
    model: corpus.Model, saved: Path, threads: int, rounds: int
) -> tuple[timing.Timings, dict[str, int]]:
    """The times, and the highest peak, of the peer and of each of `KINDS`."""
    onnx = model.path.absolute()
    contenders = {PEER: (PEER, onnx), "saved": (US, saved), "cold": (US, onnx), "cached": (US, onnx)}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    peaks = dict.fromkeys(contenders, 0)
    onnx.read_bytes()  # Into the page cache, for everyone.
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "inputs.npz"), allow_pickle=False, **model.inputs)
            for name, (runtime, path) in contenders.items():
                seconds, peak = _new_process(runtime, path, threads, Path(folder))
                corpus.check(runtime, np.load(Path(folder, "output.npy")), model.expected)
                times[name].append(seconds)
                peaks[name] = max(peaks[name], peak)
    return timing.Timings(times), peaks


def main(argv: list[str]) -> None:
    given = options.parser("startup", __doc__, 5, corpus.EXPORTED).parse_args(argv)
    models = {name: corpus.load(name, given.models_dir) for name in given.names}
    options.start(given)
    print("Cold is with an empty cache, and fills it. Saved is from a .kiln file, with an empty cache.")
    print("Ratios are over ONNX Runtime's time and the ONNX file's size: lower is better.\n")
    memory = [f"{name}, MiB" for name in (PEER, *KINDS)]
    table = Table(["model".ljust(20), f"{PEER}, s", *KINDS, *memory, ".kiln size"])
    for name, model in models.items():
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "model.kiln")
            tk.compile(model.path, cache=False).save(saved)
            timings, peaks = measure(model, saved, given.threads, given.rounds)
            size = saved.stat().st_size / model.path.stat().st_size
        ratios = [f"{timings.speedup(PEER, over=kind):.2f}x" for kind in KINDS]
        megabytes = [str(peaks[kind] >> 20) for kind in (PEER, *KINDS)]
        table.add([name, f"{timings.seconds(PEER):.2f}", *ratios, *megabytes, f"{size:.3f}x"])
