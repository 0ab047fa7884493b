"""Fair timing on a noisy machine: contenders take turns in short bursts, and are compared turn by turn.

Absolute times drift with the clock speed and the neighbours. The ratio of two bursts a moment apart hardly
does, so the figure to report is the median of those ratios.
"""

import gc
import math
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Contender = Callable[[], object]

ROUNDS = 30
BURST_SECONDS = 0.05
_LONG_CALL_SECONDS = 0.25
"""Beside this, waking threads and refilling caches is nothing."""


@dataclass(frozen=True)
class Timings:
    """For each contender, the seconds that one call took in each round."""

    rounds: dict[str, list[float]]

    def seconds(self, name: str) -> float:
        """The median time of a call."""
        return statistics.median(self.rounds[name])

    def speedup(self, name: str, over: str) -> float:
        """How many times faster `name` is than `over`: the median of the rounds' ratios."""
        pairs = zip(self.rounds[name], self.rounds[over], strict=True)
        return statistics.median(theirs / ours for ours, theirs in pairs)


def wait_until_idle(cpu_seconds: float = 10.0) -> None:
    """Returns once no thread of this process is spinning.

    Thread pools spin after their last task, some for a large part of a second, and would take a core from the
    next contender. Waiting them out lets each keep its fastest settings.
    """
    window = 0.012  # Another thread's CPU time may be accounted only at each scheduler tick, up to 10 ms.
    limit = time.process_time() + cpu_seconds
    while (before := time.process_time()) < limit:
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
    raise RuntimeError(
        f"a thread is still busy after {cpu_seconds} s of CPU time, so timings would not be fair"
    )


def _burst(call: Contender, calls: int, warm_up: bool = True) -> float:
    wait_until_idle()
    if warm_up:
        call()  # Wakes its threads and refills the caches.
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def _estimate(seconds: float, call: Contender) -> float:
    """The time of a call, from a tenth of `seconds` or more."""
    calls = 1
    while (each := _burst(call, calls)) * calls < seconds / 10:
        calls *= 10
    return each


def compare(
    contenders: Mapping[str, Contender], rounds: int = ROUNDS, burst_seconds: float = BURST_SECONDS
) -> Timings:
    """Times every contender once in each round, reversing their order from one round to the next."""
    estimates = {name: _estimate(burst_seconds, call) for name, call in contenders.items()}
    calls = {name: math.ceil(burst_seconds / seconds) for name, seconds in estimates.items()}
    warm_up = min(estimates.values()) < _LONG_CALL_SECONDS
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order = list(contenders)
    gc.disable()
    try:
        for _ in range(rounds):
            for name in order:
                times[name].append(_burst(contenders[name], calls[name], warm_up))
            order.reverse()
    finally:
        gc.enable()
    return Timings(times)


def cpu_name() -> str:
    """The processor, for the heading of a table of results."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
