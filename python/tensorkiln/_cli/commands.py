"""What each command does."""

import os
import time
from argparse import Namespace
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from tensorkiln import _core, _errors
from tensorkiln._cli import arrays, profile
from tensorkiln._cli.terminal import duration_text, progress_bar, say, type_text

_T = TypeVar("_T")
_BENCH_SECONDS = 2.0


def _once_each(pairs: Iterable[tuple[str, _T]], what: str) -> dict[str, _T]:
    result: dict[str, _T] = {}
    for name, value in pairs:
        if name in result:
            raise _errors.ValueError(f"{what} '{name}' is given twice")
        result[name] = value
    return result


def _compile(options: Namespace) -> tuple[_core.Program, float]:
    """The program, and the seconds that it took."""
    if options.threads is not None:
        _core.set_num_threads(options.threads)
    shapes = _once_each(options.shape, "the shape of")
    with progress_bar() as progress:
        start = time.perf_counter()
        program = _core._compile(os.fsencode(options.model), is_path=True, progress=progress, shapes=shapes)
        return program, time.perf_counter() - start


def _prepare(options: Namespace) -> tuple[_core.Program, float, dict[str, arrays.Array]]:
    """Reads the inputs first, so that a mistake in them does not wait for the compiler."""
    inputs = {name: arrays.load(name, path) for name, path in _once_each(options.input, "input").items()}
    program, seconds = _compile(options)
    for name, (array, content) in arrays.make_up(program.inputs, inputs).items():
        say(f"made up input '{name}': {array.dtype}{list(array.shape)}, {content}")
        inputs[name] = array
    return program, seconds, inputs


def _first_values(tensor: _core.Tensor, count: int = 6) -> str:
    values = tensor.reshape(-1)[:count].tolist() if tensor.size else []
    words = [f"{value:.6g}" if isinstance(value, float | complex) else str(value) for value in values]
    return "[" + ", ".join(words + ["..."] * (tensor.size > count)) + "]"


def _list(heading: str, entries: Mapping[str, str]) -> None:
    say(f"{heading}:")
    width = max(map(len, entries), default=0)
    for name, text in entries.items():
        say(f"  {name:{width}}  {text}")


def run(options: Namespace) -> None:
    program, _, inputs = _prepare(options)
    outputs = program.run(inputs)
    if options.output is not None:
        arrays.save(outputs, options.output)
    for name, tensor in outputs.items():
        say(f"{name}: {type_text(tensor.desc)} = {_first_values(tensor)}")
    if options.output is not None:
        say(f"saved to {options.output}")


def bench(options: Namespace) -> None:
    program, compile_seconds, inputs = _prepare(options)

    def timed_run() -> float:
        start = time.perf_counter()
        program.run(inputs)
        return time.perf_counter() - start

    first = timed_run()
    deadline = time.perf_counter() + _BENCH_SECONDS
    times = [timed_run() for _ in range(options.runs or 5)]
    while options.runs is None and time.perf_counter() < deadline:
        times.append(timed_run())

    least, median, slow = np.percentile(times, [0, 50, 90])
    rows = {"compile": compile_seconds, "first run": first, "median": median, "fastest": least}
    rows["90th percentile"] = slow
    heading = f"{len(times)} runs, threads: {_core.get_num_threads()}"
    _list(heading, {name: duration_text(seconds) for name, seconds in rows.items()})
    if options.profile is not None:
        runs = [program.profile(inputs) for _ in range(min((len(times) + 1) // 2, 50))]
        kernels = min(runs, key=lambda run: sum(kernel.seconds for kernel in run))
        say()
        profile.show(kernels, profile.Limits(_core._measure_fma_peak(), _core._measure_read_bandwidth()))
        profile.save_trace(kernels, options.profile)
        say(f"saved a trace to {options.profile}; ui.perfetto.dev opens it")


def inspect(options: Namespace) -> None:
    program, _ = _compile(options)
    _list("inputs", {name: type_text(desc) for name, desc in program.inputs.items()})
    _list("outputs", {name: type_text(desc) for name, desc in program.outputs.items()})
    if program.metadata:
        _list("metadata", program.metadata)
    say()
    for line in program.explain().rstrip("\n").split("\n"):
        say(line)
