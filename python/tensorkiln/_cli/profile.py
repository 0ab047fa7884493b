"""`tensorkiln bench --profile`: a table of kernels, and a trace."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorkiln._cli.terminal import duration_text, say
from tensorkiln._profile import KernelProfile


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


def _row(limits: Limits, whole: float, kernels: Sequence[KernelProfile]) -> str:
    seconds = max(sum(kernel.seconds for kernel in kernels), 1e-9)
    bounds = [(k.flops / limits.flops_per_second, k.bytes / limits.bytes_per_second) for k in kernels]
    arithmetic = sum(a for a, b in bounds if a > b)
    memory = sum(b for a, b in bounds if a <= b)
    return (
        f"{duration_text(seconds):>10} {seconds / whole:6.1%}"
        f" {sum(kernel.flops for kernel in kernels) / seconds / 1e9:8.1f}"
        f" {sum(kernel.bytes for kernel in kernels) / seconds / 1e9:7.1f}"
        f" {(arithmetic + memory) / seconds:6.0%} {'FMA' if arithmetic > memory else 'memory':6}"
    )


def show(kernels: Sequence[KernelProfile], limits: Limits) -> None:
    whole = max(sum(kernel.seconds for kernel in kernels), 1e-9)
    peaks = f"{limits.flops_per_second / 1e9:.1f} GFLOP/s, {limits.bytes_per_second / 1e9:.1f} GB/s"
    say(f"limits of this machine: {peaks}")
    say(f"{'time':>10} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7} {'of the limit':^13} kernel: nodes")
    for kernel in kernels:
        calls = f" ({kernel.calls} calls)" * (kernel.calls > 1)
        say(f"{_row(limits, whole, [kernel])} {kernel.name}{calls}: {', '.join(kernel.nodes)}")
    say(f"{_row(limits, whole, kernels)} total")


def save_trace(kernels: Sequence[KernelProfile], path: Path) -> None:
    """In Chrome's trace event format, whose times are in microseconds."""
    events = [
        {
            "name": ", ".join(kernel.nodes) or kernel.name,
            "ph": "X",
            "ts": start * 1e6,
            "dur": (end - start) * 1e6,
            "pid": 1,
            "tid": 1,
            "args": {
                "kernel": kernel.name,
                "flops": kernel.flops // kernel.calls,
                "bytes": kernel.bytes // kernel.calls,
            },
        }
        for kernel in kernels
        for start, end in kernel.spans
    ]
    path.write_text(json.dumps({"traceEvents": events}), encoding="ascii")
