"""`tensorkiln bench`."""

import time
from argparse import Namespace

import numpy as np

import tensorkiln as tk
from tensorkiln._cli import inputs, made_up, profile
from tensorkiln._cli.model import Model
from tensorkiln._cli.output_file import OutputFile
from tensorkiln._cli.terminal import Report, duration_text

_SECONDS = 2.0


def execute(options: Namespace, report: Report) -> None:
    model = Model(options)
    given, sources = inputs.read(options.input, model.inputs, report)
    trace = options.profile and OutputFile(options.profile, [*model.file.files(), *sources])

    start = time.perf_counter()
    program = model.program()
    seconds = {"load" if model.has_code else "compile": time.perf_counter() - start}
    arrays = made_up.complete(given, model.inputs, report)

    def timed_run() -> tuple[float, tk.Device]:
        start = time.perf_counter()
        outputs = list(program.run(arrays).values())
        for output in outputs:
            output.synchronize()
        return time.perf_counter() - start, outputs[0].device

    seconds["first_run"], device = timed_run()
    deadline = time.perf_counter() + _SECONDS
    times = [timed_run()[0] for _ in range(options.runs or 5)]
    while options.runs is None and time.perf_counter() < deadline:
        times.append(timed_run()[0])
    figures = np.percentile(times, [50, 0, 90]).tolist()
    seconds.update(zip(["median", "fastest", "90th_percentile"], figures, strict=True))

    report.fields.update(runs=len(times), device=str(device), threads=tk.get_num_threads(), seconds=seconds)
    report.say(f"{len(times)} runs on {device}, threads: {tk.get_num_threads()}")
    report.table([[f"  {name.replace('_', ' ')}", duration_text(it)] for name, it in seconds.items()], "<>")
    if trace:
        runs = [program.profile(arrays) for _ in range(min((len(times) + 1) // 2, 50))]
        kernels = min(runs, key=lambda run: sum(kernel.seconds for kernel in run))
        profile.save_trace(kernels, trace)
        report.say()
        profile.show(kernels, profile.measure_limits() if device.type == "cpu" else None, report)
        report.say(f"saved a trace to {trace.path}; ui.perfetto.dev opens it")
        report.fields["saved"] = str(trace.path)
