"""Whole models in float32 at batch 1, beside other runtimes on the same number of threads."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import tensorkiln as tk
from bench import corpus, roofline, timing
from bench.peers import PEERS, Runner, load_tensorkiln
from bench.table import Table
from tensorkiln import _core

US = "tensorkiln"
Loader = Callable[[Path, int], Runner]


@dataclass(frozen=True)
class Result:
    error: float
    flops: int
    timings: timing.Timings
    first_result_seconds: dict[str, float]


def _start(runtime: str, load: Loader, model: corpus.Model, threads: int) -> tuple[Runner, float, float]:
    """Loads and runs the model once. Returns the runner, the seconds that took, and its checked error."""
    timing.wait_until_idle()
    start = time.perf_counter()
    runner = load(model.path, threads)
    output = runner(model.inputs)
    seconds = time.perf_counter() - start
    error = corpus.relative_error(output, model.expected)
    if error > corpus.TOLERANCE:
        sys.exit(f"{runtime} is wrong on {model.path}: relative L2 error {error:.1e} > {corpus.TOLERANCE}")
    return runner, seconds, error


def measure(model: corpus.Model, loaders: dict[str, Loader], threads: int, rounds: int) -> Result:
    flops = roofline.count_flops(model)  # It also brings the file into the page cache, for everyone.
    runners, errors = {}, {}
    starts: dict[str, list[float]] = {name: [] for name in loaders}
    # The median of three leaves out what a runtime does once in a process, such as its import.
    for _ in range(3):
        for name, load in loaders.items():
            runners[name], seconds, errors[name] = _start(name, load, model, threads)
            starts[name].append(seconds)
    timings = timing.compare({name: partial(run, model.inputs) for name, run in runners.items()}, rounds)
    return Result(errors[US], flops, timings, {name: statistics.median(s) for name, s in starts.items()})


def _cells(result: Result, peers: list[str], peak: float) -> list[str]:
    seconds = result.timings.seconds(US)
    return [
        f"{seconds * 1e3:.2f}",
        *(f"{result.timings.speedup(US, over=peer):.2f}x" for peer in peers),
        f"{result.flops / seconds / peak:.0%}",
        f"{result.error:.1e}",
        " / ".join(f"{start:.2f}" for start in result.first_result_seconds.values()),
    ]


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"any of {', '.join(corpus.NAMES)}")
    parser.add_argument("--threads", type=int, default=tk.get_num_threads())
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=timing.ROUNDS, help="turns that each runtime takes")
    parser.add_argument("--models-dir", type=Path, default=corpus.default_folder(), help="%(default)s")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.names if name not in corpus.NAMES]:
        parser.error(f"unknown model '{unknown[0]}': the models are {', '.join(corpus.NAMES)}")
    if options.threads < 1 or options.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")
    return options


def main(argv: list[str]) -> None:
    options = _arguments(argv)
    peers: list[str] = options.peers
    models = {name: corpus.load(name, options.models_dir) for name in options.names or corpus.NAMES}
    loaders: dict[str, Loader] = {US: load_tensorkiln, **{name: PEERS[name] for name in peers}}
    tk.set_num_threads(options.threads)
    timing.wait_until_idle()
    peak = _core._measure_fma_peak()

    print(f"{timing.cpu_name()}, threads: {options.threads}, measured FMA peak: {peak / 1e9:.0f} GFLOP/s")
    print(f"Speed is the median of {options.rounds} alternated ratios; above 1, Tensorkiln is faster.")
    print("First result is the seconds to load and run once:", " / ".join(loaders), end=".\n\n")
    headings = ["model".ljust(20), "time, ms", *(f"vs {peer} {version(peer)}" for peer in peers)]
    headings += ["of peak", "L2 error", "first result".rjust(7 * len(loaders))]
    table = Table(headings)
    results = []
    for name, model in models.items():
        results.append(measure(model, loaders, options.threads, options.rounds))
        table.add([name, *_cells(results[-1], peers, peak)])
    if len(results) > 1:
        means = [statistics.geometric_mean(r.timings.speedup(US, over=p) for r in results) for p in peers]
        table.add(["geometric mean", "", *(f"{mean:.2f}x" for mean in means), "", "", ""])
