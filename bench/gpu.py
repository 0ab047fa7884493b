"""A CUDA GPU: float32 models at batch 1 beside PyTorch, and single kernels beside its copy and matmul.

Inputs and outputs stay on the GPU. PyTorch may use TF32 only in the column that says so.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tensorkiln as tk
from bench import corpus, export, options, timing
from bench.peers import US
from bench.table import Table

EAGER, TF32, COMPILED, GRAPHS = "eager", "eager, TF32", "torch.compile", "with CUDA graphs"
TF32_TOLERANCE = 0.1
"""It only shows that the same function was computed."""
QUEUED = 20
"""Calls of a single kernel between two waits, so that the host's share is hidden."""


def _allow_tf32(is_allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed


def _with_tf32(call: Callable[[], Any]) -> Any:
    _allow_tf32(True)
    try:
        return call()
    finally:
        _allow_tf32(False)


def _finished(call: Callable[[], Any], calls: int = 1) -> None:
    for _ in range(calls):
        call()
    torch.cuda.synchronize()


def _checked(name: str, actual: Any, expected: Any, tolerance: float = corpus.TOLERANCE) -> float:
    return corpus.check(name, torch.from_dlpack(actual).cpu().numpy(), expected, tolerance)


def measure_model(name: str, folder: Path, peers: list[str], rounds: int) -> list[str]:
    model = corpus.load(name, folder)
    architecture = export.seeded(name)
    module = architecture.module.cuda()
    inputs = {port: torch.from_numpy(model.inputs[port]).cuda() for port in architecture.inputs}
    own_inputs = {port: tk.tensor(x, device="cuda") for port, x in model.inputs.items()}

    start = time.perf_counter()
    shapes = {port: x.shape for port, x in model.inputs.items()}
    program = tk.compile(model.path, device="cuda", shapes=shapes, cache=False)
    compile_seconds = time.perf_counter() - start

    torch.compiler.reset()
    eager = partial(module, *inputs.values())
    calls: dict[str, Callable[[], Any]] = {
        US: partial(program, **own_inputs),
        EAGER: eager,
        TF32: partial(_with_tf32, eager),
        COMPILED: partial(torch.compile(module), *inputs.values()),
        GRAPHS: partial(torch.compile(module, mode="reduce-overhead"), *inputs.values()),
    }
    errors = {}
    for who in [US, *peers]:
        # The first calls compile, choose algorithms and record graphs.
        _finished(calls[who], 3)
        tolerance = TF32_TOLERANCE if who == TF32 else corpus.TOLERANCE
        errors[who] = _checked(f"{who} on {name}", calls[who](), model.expected, tolerance)
    timings = timing.compare({who: partial(_finished, calls[who]) for who in errors}, rounds)
    return [
        name,
        f"{timings.seconds(US) * 1e3:.2f}",
        *(f"{timings.speedup(US, over=peer):.2f}x" for peer in peers),
        f"{errors[US]:.1e}",
        f"{compile_seconds:.1f}",
    ]


def _layer_norm(x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / ((centred * centred).mean(-1, keepdims=True) + 1e-5) ** 0.5


def _kernels() -> dict[str, tuple[Callable[..., Any], list[Any]]]:
    """Each formula takes a module, `tk` or `torch`, and then its operands."""
    shape = (16384, 4096)
    x, y, z = (torch.randn(shape, device="cuda") for _ in range(3))
    row = torch.randn(shape[1], device="cuda")

    def bias_gelu(m: Any, x: Any, bias: Any) -> Any:
        shifted = x + bias
        return 0.5 * shifted * (1 + m.erf(shifted * 0.5**0.5))

    return {
        "x * y + z": (lambda m, x, y, z: x * y + z, [x, y, z]),
        "the same in float16": (lambda m, x, y, z: x * y + z, [x.half(), y.half(), z.half()]),
        "x * sigmoid(x) * y": (lambda m, x, y: x * m.sigmoid(x) * y, [x, y]),
        "bias and GELU": (bias_gelu, [x, row]),
        "x + y.T": (lambda m, x, y: x + y.T, [x, y.view(y.shape[::-1])]),
        "softmax": (lambda m, x: m.softmax(x, -1), [x]),
        "layer norm": (lambda m, x: _layer_norm(x), [x]),
        "sum of columns": (lambda m, x: x.sum(0), [x]),
        "sum of squares": (lambda m, x: (x * x).sum(), [x]),
    }


def _compare_kernel(
    name: str, formula: Callable[..., Any], operands: list[Any], rounds: int, **others: Callable[[], Any]
) -> timing.Timings:
    ours = partial(tk.jit(partial(formula, tk)), *map(tk.from_dlpack, operands))
    eager = partial(formula, torch, *operands)
    _checked(name, ours(), eager().cpu().numpy(), max(corpus.TOLERANCE, torch.finfo(operands[0].dtype).eps))
    calls: dict[str, Callable[[], Any]] = {US: ours, EAGER: eager, **others}
    return timing.compare({who: partial(_finished, call, QUEUED) for who, call in calls.items()}, rounds)


def measure_kernels(rounds: int) -> None:
    source = torch.randn(1 << 26, device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    table = Table(["16384 x 4096".ljust(20), "time, us", "GB/s", "of a copy's", "vs eager"])
    for name, (formula, operands) in _kernels().items():
        moved = sum(x.nbytes for x in [*operands, formula(torch, *operands)])
        timings = _compare_kernel(name, formula, operands, rounds, copy=copy)
        seconds = timings.seconds(US) / QUEUED
        share = timings.speedup(US, over="copy") * moved / (2 * source.nbytes)
        speedup = timings.speedup(US, over=EAGER)
        table.add(
            [name, f"{seconds * 1e6:.0f}", f"{moved / seconds / 1e9:.0f}", f"{share:.0%}", f"{speedup:.2f}x"]
        )


def measure_products(rounds: int) -> None:
    table = Table(["matrix product".ljust(20), "time, us", "TFLOP/s", "vs eager"])
    for rows, depth, columns in [(1024, 1024, 1024), (4096, 4096, 4096)]:
        name = f"{rows} x {depth} x {columns}"
        operands = [torch.randn(rows, depth, device="cuda"), torch.randn(depth, columns, device="cuda")]
        timings = _compare_kernel(name, lambda m, a, b: a @ b, operands, rounds)
        seconds = timings.seconds(US) / QUEUED
        rate = 2 * np.prod([rows, depth, columns]) / seconds / 1e12
        table.add([name, f"{seconds * 1e6:.0f}", f"{rate:.1f}", f"{timings.speedup(US, over=EAGER):.2f}x"])


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = options.basic_parser("gpu", __doc__, 10, threads=False)
    choices = [*corpus.EXPORTED, "kernels"]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(choices)}")
    parser.add_argument(
        "--eager-only", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    options.add_models_dir(parser)
    given = parser.parse_args(argv)
    given.names = given.names or ["resnet50", "bert_base", "kernels"]
    if unknown := [name for name in given.names if name not in choices]:
        parser.error(f"unknown name '{unknown[0]}': the names are {', '.join(choices)}")
    return given


def main(argv: list[str]) -> None:
    given = _arguments(argv)
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU, and a PyTorch that was built for one")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    _allow_tf32(False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {timing.cpu_name()}")
    print(f"Speed is the median of {given.rounds} alternated ratios; above 1, Tensorkiln is faster.\n")

    if models := [name for name in given.names if name != "kernels"]:
        peers = [EAGER, TF32] if given.eager_only else [EAGER, TF32, COMPILED, GRAPHS]
        headings = [
            "model".ljust(20),
            "time, ms",
            *(f"vs {peer}" for peer in peers),
            "L2 error",
            "compile, s",
        ]
        table = Table(headings)
        for name in models:
            table.add(measure_model(name, given.models_dir, peers, given.rounds))
    if "kernels" in given.names:
        for measure in (measure_kernels, measure_products):
            print()
            measure(given.rounds)
