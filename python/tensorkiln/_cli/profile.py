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
    integer_ops_per_second: float


def measure_limits() -> Limits:
    return Limits(_core._measure_fma_peak(), _core._measure_read_bandwidth(), _core._measure_integer_peak())


def _least_time(limits: Limits, kernel: KernelProfile) -> tuple[str, float]:
    """The limit that binds a kernel, and the seconds that it would take at that limit."""
    floats = (kernel.flops - kernel.integer_ops) / limits.flops_per_second
    integers = kernel.integer_ops / limits.integer_ops_per_second
    memory = kernel.bytes / limits.bytes_per_second
    if floats + integers <= memory:
        return "memory", memory
    return "integer" if integers > floats else "FMA", floats + integers


def _row(
    limits: Limits | None, whole: float, kernels: Sequence[KernelProfile], precision: str, name: str
) -> list[str]:
    seconds = max(sum(kernel.seconds for kernel in kernels), 1e-9)
    of_limit = of_integer_peak = ""
    if limits:
        least = dict.fromkeys(["memory", "FMA", "integer"], 0.0)
        for kernel in kernels:
            limit, time = _least_time(limits, kernel)
            least[limit] += time
        of_limit = f"{sum(least.values()) / seconds:5.0%} {max(least, key=least.__getitem__)}"
        if integer_ops := sum(kernel.integer_ops for kernel in kernels):
            of_integer_peak = f"{integer_ops / seconds / limits.integer_ops_per_second:.0%}"
    return [
        duration_text(seconds),
        f"{seconds / whole:.1%}",
        f"{sum(kernel.flops for kernel in kernels) / seconds / 1e9:.1f}",
        f"{sum(kernel.bytes for kernel in kernels) / seconds / 1e9:.1f}",
        of_limit,
        of_integer_peak,
        precision,
        name,
    ]


def show(kernels: Sequence[KernelProfile], limits: Limits | None, report: Report) -> None:
    """The limits are a CPU's, so there are none for a device."""
    whole = max(sum(kernel.seconds for kernel in kernels), 1e-9)
    has_integers = any(kernel.integer_ops for kernel in kernels)
    if limits:
        peaks = [f"{limits.flops_per_second / 1e9:.1f} GFLOP/s", f"{limits.bytes_per_second / 1e9:.1f} GB/s"]
        peaks += [f"{limits.integer_ops_per_second / 1e9:.1f} GOP/s in 8-bit integers"] * has_integers
        report.say(f"limits of this machine: {', '.join(peaks)}")
    rates = ["GOP/s" if has_integers else "GFLOP/s", "GB/s"]
    shares = ["of the limit", "of the integer peak" * has_integers] if limits else ["", ""]
    rows = [["time", "share", *rates, *shares, "precision", "kernel: nodes"]]
    for kernel in kernels:
        calls = f" ({kernel.calls} calls)" * (kernel.calls > 1)
        name = f"{kernel.name}{calls}: {', '.join(kernel.nodes)}"
        rows.append(_row(limits, whole, [kernel], kernel.precision, name))
    report.table([*rows, _row(limits, whole, kernels, "", "total")], ">>>><><<")
    report.fields["limits"] = limits and limits._asdict()
    report.fields["kernels"] = [
        {k: v for k, v in vars(kernel).items() if k != "spans"} | {"precision": kernel.precision}
        for kernel in kernels
    ]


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
                "integer_ops": kernel.integer_ops // kernel.calls,
                "precision": kernel.precision,
                "bytes": kernel.bytes // kernel.calls,
            },
        }
        for kernel in kernels
        for start, end in kernel.spans
    ]
    file.write(json.dumps({"traceEvents": events}).encode())
    file.commit()
