"""Packages written for ONNX Runtime, on it and on Tensorkiln: a call, the first result and memory."""

import importlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench import options
from bench.table import Table


def main(argv: list[str]) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests" / "clients"))
    environments = importlib.import_module("environments")
    parser = options.basic_parser("clients", __doc__, rounds=3)
    parser.add_argument("names", nargs="*", metavar="CLIENT", help=" ".join(environments.CLIENTS))
    given = parser.parse_args(argv)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: given.threads])
    options.start(given)
    print("Each round is a new process with an empty cache. The last two columns are ours over theirs.\n")
    table = Table(
        ["client".ljust(22), "a call, ms", "vs ONNX Runtime", "first result, s", "ratio", "peak memory"]
    )
    for name in given.names or environments.CLIENTS:
        environments.run(name, stands_in=False)  # It downloads or exports the model.
        rounds = []
        for _ in range(given.rounds):
            with tempfile.TemporaryDirectory() as cache:
                variables = {"TENSORKILN_CACHE_DIR": cache, "TIMED_CALLS": "7", "HF_HUB_OFFLINE": "1"}
                rounds.append(
                    [environments.run(name, stands_in, **variables)[1] for stands_in in (True, False)]
                )
        figures = "seconds", "first_result", "peak_bytes"
        call, start, _ = (statistics.median(float(a[key]) for a, _ in rounds) for key in figures)
        slower, later, larger = (
            statistics.median(float(a[key] / b[key]) for a, b in rounds) for key in figures
        )
        table.add(
            [name, f"{call * 1e3:.1f}", f"{1 / slower:.2f}x", f"{start:.2f}", f"{later:.2f}", f"{larger:.2f}"]
        )
