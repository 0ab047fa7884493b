"""`enable_profiling`: a file of events in Chrome's trace format, with ONNX Runtime's fields."""

import json
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorkiln._profile import KernelProfile

_MOST_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter()
        now = self.start_time_ns // 10**6
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(now // 1000))
        self._path = f"{prefix}_{stamp}_{now % 1000:03}.json"
        self._absolute_path = Path(self._path).absolute()
        self._events: list[dict[str, Any]] = []

    def add(self, name: str, start: float, kernels: Sequence[KernelProfile] = (), provider: str = "") -> None:
        """Something that began at that `perf_counter` and ends now, and the kernels in it."""
        end = time.perf_counter()
        for kernel in kernels:
            args = {"op_name": kernel.name, "provider": provider, "nodes": kernel.nodes}
            label = f"{kernel.nodes[-1] if kernel.nodes else kernel.name}_kernel_time"
            for first, last in kernel.spans:
                self._add_event("Node", label, start + first, start + last, args)
        self._add_event("Session", name, start, end, {})

    def write(self) -> str:
        self._absolute_path.write_text(json.dumps(self._events))
        return self._path

    def _add_event(self, category: str, name: str, start: float, end: float, args: dict[str, Any]) -> None:
        if len(self._events) < _MOST_EVENTS:
            times = {"ts": round((start - self._origin) * 1e6), "dur": round((end - start) * 1e6)}
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, "name": name, "ph": "X", **place, **times, "args": args})
