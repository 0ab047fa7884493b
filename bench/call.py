"""A call from Python of a model of one small node, beside ONNX Runtime."""

import numpy as np
import onnx.parser

import tensorkiln as tk
from bench import corpus, options, timing
from bench.peers import onnxruntime_session
from bench.table import Table

_MODEL = """
    <ir_version: 9, opset_import: ["": 18]>
    add (float[n, 4] a, float[n, 4] b) => (float[n, 4] y) { y = Add(a, b) }
"""


def main(argv: list[str]) -> None:
    given = options.basic_parser("call", __doc__, timing.ROUNDS).parse_args(argv)
    model = onnx.parser.parse_model(_MODEL).SerializeToString()
    a, b = np.random.default_rng(0).standard_normal((2, 1, 4), np.float32)
    inputs, out = {"a": a, "b": b}, {"y": np.empty_like(a)}
    program, session = tk.compile(model), onnxruntime_session(model, given.threads)
    calls: dict[str, timing.Contender] = {
        "onnxruntime": lambda: session.run(None, inputs)[0],
        "program(a, b)": lambda: program(a, b),
        "program.run(inputs)": lambda: program.run(inputs)["y"],
        "the same, to NumPy": lambda: program.run(inputs)["y"].numpy(),
        "the same, with out=": lambda: program.run(inputs, out=out)["y"],
    }
    for name, call in calls.items():
        corpus.check(name, np.asarray(call()), a + b)

    options.start(given)
    timings = timing.compare(calls, given.rounds, burst_seconds=0.01)
    table = Table(["call, on NumPy arrays", "time, us", "over onnxruntime's"])
    for name in calls:
        table.add(
            [name, f"{timings.seconds(name) * 1e6:.2f}", f"{timings.speedup('onnxruntime', name):.2f}x"]
        )
