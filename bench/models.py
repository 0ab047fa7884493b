"""Whole models in float32, beside other runtimes on the same number of threads."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import corpus, options, roofline, timing
from bench.peers import PEERS, US, Runner, load_tensorkiln
from bench.table import Table
from tensorkiln import _core

Loader = Callable[[Path, int], Runner]


@dataclass(frozen=True)
class Result:
    errors: dict[str, float]
    timings: timing.Timings


def measure(model: corpus.Model, loaders: Mapping[str, Loader], threads: int, rounds: int) -> Result:
    runners = {name: load(model.path, threads) for name, load in loaders.items()}
    errors = {name: corpus.check(name, run(model.inputs), model.expected) for name, run in runners.items()}
    contenders = {name: partial(run, model.inputs) for name, run in runners.items()}
    return Result(errors, timing.compare(contenders, rounds))


def main(argv: list[str]) -> None:
    parser = options.parser("models", __doc__, timing.ROUNDS, corpus.EXPORTED)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--batch", type=options.positive, default=1, help="exported again where it is fixed")
    parser.add_argument("--length", type=options.positive, help=f"tokens, for {', '.join(corpus.SYMBOLIC)}")
    given = parser.parse_args(argv)
    names = [name for name in given.names if given.length is None or name in corpus.SYMBOLIC]
    if not names:
        parser.error(f"--length is for {', '.join(corpus.SYMBOLIC)}")
    models = {name: corpus.load(name, given.models_dir, given.batch, given.length) for name in names}
    loaders: dict[str, Loader] = {US: load_tensorkiln, **{name: PEERS[name] for name in given.peers}}

    options.start(given)
    peak = _core._measure_fma_peak()
    length = f", length {given.length}" if given.length else ""
    print(f"Batch {given.batch}{length}. The measured FMA peak is {peak / 1e9:.0f} GFLOP/s.")
    print("Speed is the median of the rounds' ratios; above 1, Tensorkiln is faster.\n")
    peers = [f"vs {peer} {version(peer)}" for peer in given.peers]
    table = Table(["model".ljust(20), "time, ms", *peers, "of peak", "L2 error"])
    speedups = []
    for name, model in models.items():
        flops = roofline.count_flops(model.path, model.inputs)
        result = measure(model, loaders, given.threads, given.rounds)
        seconds = result.timings.seconds(US)
        speedups.append([result.timings.speedup(US, over=peer) for peer in given.peers])
        ratios = [f"{speedup:.2f}x" for speedup in speedups[-1]]
        share, error = f"{flops / seconds / peak:.0%}", f"{result.errors[US]:.1e}"
        table.add([name, f"{seconds * 1e3:.2f}", *ratios, share, error])
    if len(models) > 1:
        means = [statistics.geometric_mean(column) for column in zip(*speedups, strict=True)]
        table.add(["geometric mean", "", *(f"{mean:.2f}x" for mean in means), "", ""])
