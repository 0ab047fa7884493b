"""`tensorkiln bench`."""

import time
from argparse import Namespace

import numpy as np

import tensorkiln as tk
from tensorkiln._cli import inputs, made_up, profile, trade
from tensorkiln._cli.model import Model
from tensorkiln._cli.output_file import OutputFile
from tensorkiln._cli.terminal import Report, duration_text

_SECONDS = 2.0
_TURN = 5


def execute(options: Namespace, report: Report) -> None:
    model = Model(options)
    given, sources = inputs.read(options.input, model.inputs, report)
    trace = options.profile and OutputFile(options.profile, [*model.files(), *sources])

    start = time.perf_counter()
    program = model.program()
    seconds = {"load" if model.has_code() else "compile": time.perf_counter() - start}
    arrays = made_up.complete(given, model.inputs, report)

    def timed_run(program: tk.Program) -> tuple[float, tk.Device]:
        start = time.perf_counter()
        outputs = [y for y in program.run(arrays).values() if isinstance(y, tk.Tensor)]
        for output in outputs:
            output.synchronize()
        return time.perf_counter() - start, outputs[0].device if outputs else model.device or tk.Device("cpu")

    seconds["first_run"], device = timed_run(program)
    programs = [program]
    if model.precision:
        programs.append(model.program(lowered=False))
        timed_run(programs[-1])

    def turn(runs: int) -> None:
        for each, its_times in zip(programs, all_times, strict=True):
            if len(programs) > 1:
                timed_run(each)  # The other has just emptied the caches.
            its_times.extend(timed_run(each)[0] for _ in range(runs))

    # Two programs take turns, so that a change in the machine's speed falls on both.
    all_times: list[list[float]] = [[] for _ in programs]
    times, deadline = all_times[0], time.perf_counter() + _SECONDS
    while len(times) < (options.runs or _TURN) or (not options.runs and time.perf_counter() < deadline):
        turn(min(_TURN, options.runs - len(times)) if options.runs else _TURN)
    figures = np.percentile(times, [50, 0, 90]).tolist()
    seconds.update(zip(["median", "fastest", "90th_percentile"], figures, strict=True))

    report.fields.update(runs=len(times), device=str(device), threads=tk.get_num_threads(), seconds=seconds)
    report.say(f"{len(times)} runs on {device}, threads: {tk.get_num_threads()}")
    report.table([[f"  {name.replace('_', ' ')}", duration_text(it)] for name, it in seconds.items()], "<>")
    if model.precision:
        report.say()
        trade.show(model, programs, [float(np.median(each)) for each in all_times], arrays, report)
    if trace:
        runs = [program.profile(arrays) for _ in range(min((len(times) + 1) // 2, 50))]
        kernels = min(runs, key=lambda run: sum(kernel.seconds for kernel in run))
        profile.save_trace(kernels, trace)
        report.say()
        profile.show(kernels, profile.measure_limits() if device.type == "cpu" else None, report)
        report.say(f"saved a trace to {trace.path}; ui.perfetto.dev opens it")
        report.fields["saved"] = str(trace.path)
