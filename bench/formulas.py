"""Plain `te` formulas with no schedule, beside PyTorch, NumPy, torch.compile and ONNX Runtime."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx.parser
import torch
from threadpoolctl import threadpool_limits

import tensorkiln as tk
from bench import corpus, options, timing
from bench.formula_cases import FUSIONS, PRODUCTS, Case
from bench.peers import Array, onnxruntime_session
from bench.table import Table
from tensorkiln import te

US, COMPILED, RUNTIME = "formula", "torch.compile", "onnxruntime"
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Result:
    timings: timing.Timings
    compile_seconds: float
    their_compile_seconds: float
    they_vectorise: bool


def _onnx_model(case: Case) -> bytes:
    ports = ", ".join(f"float{list(shape)} {name}" for shape, name in zip(case.shapes, "abcd", strict=False))
    header = '<ir_version: 9, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(f"{header} g ({ports}) => (float y) {{ {case.onnx} }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return bytes(model.SerializeToString())


def _build(case: Case) -> tuple[tk.Program, float]:
    start = time.perf_counter()
    inputs = [te.placeholder(shape) for shape in case.shapes]
    program = te.build(inputs, [case.formula(*inputs)], cache=False)
    return program, time.perf_counter() - start


def _torch_compile(function: Callable[..., Any], tensors: list[Any]) -> tuple[timing.Contender, float, str]:
    """The compiled call, the seconds to compile it and run it once, and its source."""
    from torch._inductor.utils import run_and_get_code

    compiled = torch.compile(function, dynamic=False)
    start = time.perf_counter()
    _, sources = run_and_get_code(compiled, *tensors)
    return partial(compiled, *tensors), time.perf_counter() - start, "".join(sources)


def _peers(case: Case, arrays: list[Array], threads: int) -> dict[str, timing.Contender]:
    if case in PRODUCTS:
        peers: dict[str, timing.Contender] = {
            "pytorch": partial(case.pytorch, *map(torch.from_numpy, arrays)),
            "built-in": partial(tk.compile(_onnx_model(case), cache=False), *arrays),
        }
        return peers | ({"numpy": partial(case.numpy, *arrays)} if case.numpy else {})
    if case.onnx is None:
        return {}
    session, feeds = onnxruntime_session(_onnx_model(case), threads), dict(zip("abcd", arrays, strict=False))
    return {RUNTIME: lambda: session.run(None, feeds)[0]}


def measure(case: Case, threads: int, rounds: int) -> Result:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, dtype=np.float32) for shape in case.shapes]
    tensors = [torch.from_numpy(array) for array in arrays]
    compiled, their_seconds, source = _torch_compile(case.pytorch, tensors)
    timing.wait_until_idle()
    program, seconds = _build(case)

    contenders: dict[str, timing.Contender] = {US: partial(program, *arrays), **_peers(case, arrays, threads)}
    if case in FUSIONS:
        contenders[COMPILED] = compiled
    expected = case.pytorch(*(tensor.double() for tensor in tensors)).numpy()
    for name, call in contenders.items():
        corpus.check(f"{name} on {case.name}", np.asarray(call()), expected, TOLERANCE)
    if case in FUSIONS:
        half = (sum(array.size for array in arrays) + expected.size) // 2
        contenders["copy"] = partial(torch.zeros(half).copy_, torch.ones(half))
    return Result(timing.compare(contenders, rounds), seconds, their_seconds, "at::vec::" in source)


def _ratio(result: Result, peer: str) -> str:
    return f"{result.timings.speedup(US, over=peer):.2f}x" if peer in result.timings.rounds else ""


def _cells(case: Case, result: Result, middle: list[str]) -> list[str]:
    ours, theirs = result.compile_seconds, result.their_compile_seconds
    compile_times = f"{ours:.3f} / {theirs:.1f} = {ours / theirs:.3f}"
    return [case.name, f"{result.timings.seconds(US) * 1e3:.2f}", *middle, compile_times]


def _table(middle: list[str]) -> Table:
    print()
    return Table(["formula".ljust(26), "time, ms", *middle, "compile, s: ours / torch.compile"])


def _report_products(cases: list[Case], run: Callable[[Case], Result]) -> None:
    peers = ["pytorch", "numpy", "built-in"]
    table = _table([f"vs {peer}" for peer in peers])
    for case in cases:
        result = run(case)
        table.add(_cells(case, result, [_ratio(result, peer) for peer in peers]))


def _report_fusions(cases: list[Case], run: Callable[[Case], Result]) -> None:
    peers = [COMPILED, RUNTIME]
    table = _table([*(f"vs {peer}" for peer in peers), "of copy bandwidth", "torch's is vector code"])
    timings = []
    for case in cases:
        result = run(case)
        timings.append(result.timings)
        notes = [f"{result.timings.speedup(US, over='copy'):.0%}", "yes" if result.they_vectorise else "no"]
        table.add(_cells(case, result, [*(_ratio(result, peer) for peer in peers), *notes]))
    ratios = [[t.speedup(US, over=peer) for t in timings if peer in t.rounds] for peer in peers]
    means = [f"{statistics.geometric_mean(column):.2f}x" if column else "" for column in ratios]
    table.add(["geometric mean", "", *means, "", "", ""])


def main(argv: list[str]) -> None:
    parser = options.basic_parser("formulas", __doc__, timing.ROUNDS)
    parser.add_argument("words", nargs="*", metavar="WORD", help="run only the cases with one in their name")
    given = parser.parse_args(argv)
    tk.set_num_threads(given.threads)
    torch.set_num_threads(given.threads)
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", RUNTIME))
    print(f"{timing.cpu_name()}, threads: {given.threads}; {peers}")
    print(f"Speed is the median of {given.rounds} alternated ratios; above 1, the formula is faster.")

    with tempfile.TemporaryDirectory() as cache, threadpool_limits(given.threads):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        # What torch.compile does once in a process, such as probing the compiler, is not counted.
        _torch_compile(lambda x: x + 1, [torch.ones(64)])
        for report, cases in ((_report_products, PRODUCTS), (_report_fusions, FUSIONS)):
            if chosen := [case for case in cases if any(word in case.name for word in given.words or [""])]:
                report(chosen, partial(measure, threads=given.threads, rounds=given.rounds))
