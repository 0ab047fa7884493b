"""`tensorkiln bench --profile`: a table of kernels, and a trace."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln import _core
from tensorkiln._cli.output_file import OutputFile
from tensorkiln._cli.terminal import Report, duration_text
from tensorkiln._profile import KernelProfile


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


def measure_limits() -> Limits:
    return Limits(_core._measure_fma_peak(), _core._measure_read_bandwidth())


def _row(limits: Limits | None, whole: float, kernels: Sequence[KernelProfile], name: str) -> list[str]:
    seconds = max(sum(kernel.seconds for kernel in kernels), 1e-9)
    share = ""
    if limits:
        bounds = [(k.flops / limits.flops_per_second, k.bytes / limits.bytes_per_second) for k in kernels]
        arithmetic = sum(a for a, b in bounds if a > b)
        memory = sum(b for a, b in bounds if a <= b)
        share = f"{(arithmetic + memory) / seconds:5.0%} {'FMA' if arithmetic > memory else 'memory'}"
    return [
        duration_text(seconds),
        f"{seconds / whole:.1%}",
        f"{sum(kernel.flops for kernel in kernels) / seconds / 1e9:.1f}",
        f"{sum(kernel.bytes for kernel in kernels) / seconds / 1e9:.1f}",
        share,
        name,
    ]


def show(kernels: Sequence[KernelProfile], limits: Limits | None, report: Report) -> None:
    """The limits are a CPU's, so there are none for a device."""
    whole = max(sum(kernel.seconds for kernel in kernels), 1e-9)
    if limits:
        peaks = f"{limits.flops_per_second / 1e9:.1f} GFLOP/s, {limits.bytes_per_second / 1e9:.1f} GB/s"
        report.say(f"limits of this machine: {peaks}")
    rows = [["time", "share", "GFLOP/s", "GB/s", "of the limit" if limits else "", "kernel: nodes"]]
    for kernel in kernels:
        calls = f" ({kernel.calls} calls)" * (kernel.calls > 1)
        rows.append(_row(limits, whole, [kernel], f"{kernel.name}{calls}: {', '.join(kernel.nodes)}"))
    report.table([*rows, _row(limits, whole, kernels, "total")], ">>>><<")
    report.fields["limits"] = limits and limits._asdict()
    report.fields["kernels"] = [{k: v for k, v in vars(kernel).items() if k != "spans"} for kernel in kernels]


def save_trace(kernels: Sequence[KernelProfile], file: OutputFile) -> None:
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
    file.write(json.dumps({"traceEvents": events}).encode())
    file.commit()
