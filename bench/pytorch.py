"""The models as PyTorch modules under `torch.compile`, beside its default backend with frozen weights."""

import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import tensorkiln as tk
from bench import corpus, options, timing
from bench.table import Table

_OURS = {"tensorkiln": {"cache": False}, "frozen": {"cache": False, "frozen": True}}


def _compiled(module: Any, **settings: Any) -> Any:
    """With code of its own, so that no call has to pass over another backend's guards."""
    import torch

    return torch.compile(
        eval("lambda *inputs: module(*inputs)", {"module": module}), dynamic=False, **settings
    )


def _measure(name: str, threads: int, rounds: int) -> tuple[timing.Timings, dict[str, float]]:
    """The times of a call, and those of the first. Ours comes first, and so also pays for starting Dynamo."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": folder, "TORCHINDUCTOR_FREEZING": "1", "TMPDIR": folder}
        tempfile.tempdir = None
        import torch

        from bench import export

        warnings.filterwarnings("error", "tensorkiln")
        torch.set_num_threads(threads)
        tk.set_num_threads(threads)
        model = export.seeded(name)
        inputs, calls, firsts = tuple(model.inputs.values()), {}, {}
        with torch.no_grad():
            expected = model.module(*inputs).numpy()
            for contender in (*_OURS, "inductor"):
                settings = (
                    {"backend": "tensorkiln", "options": _OURS[contender]} if contender in _OURS else {}
                )
                calls[contender] = partial(_compiled(model.module, **settings), *inputs)
                start = time.perf_counter()
                result = calls[contender]()
                firsts[contender] = time.perf_counter() - start
                corpus.check(contender, result.numpy(), expected)
            return timing.compare(calls, rounds), firsts


def _tiny_call(rounds: int) -> None:
    import torch

    module, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).eval(), torch.randn(2, 4)
    backends = {"none": lambda graph, inputs: graph.forward, "tensorkiln": "tensorkiln"}
    with torch.no_grad():
        calls = {name: partial(_compiled(module, backend=backend), x) for name, backend in backends.items()}
        timings = timing.compare(calls, rounds, burst_seconds=0.01)
    print(
        f"\nA call of a tiny module takes {timings.seconds('tensorkiln') * 1e6:.1f} us, which is "
        f"{timings.speedup('none', over='tensorkiln'):.2f}x that with a backend that returns its graph."
    )


def main(argv: list[str]) -> None:
    given = options.parser("pytorch", __doc__, 10, corpus.EXPORTED).parse_args(argv)
    options.start(given)
    print(
        f"torch {version('torch')}. Each model has a new process and empty caches. Above 1, we are faster.\n"
    )
    table = Table(
        ["model".ljust(20), "time, ms", "vs inductor", "with frozen", "first call, s", "vs inductor"]
    )
    ratios = []
    for name in given.names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            timings, firsts = pool.submit(_measure, name, given.threads, given.rounds).result()
        ratios.append(
            [
                *(timings.speedup(ours, over="inductor") for ours in _OURS),
                firsts["inductor"] / firsts["tensorkiln"],
            ]
        )
        speed, frozen, first = (f"{ratio:.2f}x" for ratio in ratios[-1])
        table.add(
            [
                name,
                f"{timings.seconds('tensorkiln') * 1e3:.2f}",
                speed,
                frozen,
                f"{firsts['tensorkiln']:.1f}",
                first,
            ]
        )
    speed, frozen, first = (
        f"{statistics.geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)
    )
    table.add(["geometric mean", "", speed, frozen, "", first])
    _tiny_call(given.rounds)
