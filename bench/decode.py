"""One token of trained distilgpt2, with a key-value cache that grows in place, beside ONNX Runtime."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorkiln as tk
from bench import corpus, options, roofline, timing
from bench.peers import US, Array, onnxruntime_session
from bench.table import Table
from tensorkiln import _core

_CONTEXT = 1024
Step = Callable[[], Sequence[Any]]
"""Returns the logits, and then each part of the longer cache."""


def _inputs(ids: Array, cache: Sequence[Array]) -> dict[str, Array]:
    seen = cache[0].shape[2]
    total = seen + ids.shape[1]
    tokens = {"ids": ids, "mask": np.ones((1, total), np.int64), "positions": np.arange(seen, total)[None]}
    return tokens | {f"past{i}": part for i, part in enumerate(cache)}


def _inputs_at(session: Any, position: int) -> dict[str, Array]:
    """With the cache of that many random tokens."""
    ids = np.random.default_rng(0).integers(100, 20000, (1, position + 1))
    ports = [port for port in session.get_inputs() if port.name.startswith("past")]
    empty = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports]
    return _inputs(ids[:, -1:], session.run(None, _inputs(ids[:, :-1], empty))[1:])


def _in_place(program: tk.Program, inputs: dict[str, Array]) -> Step:
    views, out = dict(inputs), {}
    for name, past in inputs.items():
        if name.startswith("past"):
            batch, heads, seen, width = past.shape
            memory = np.zeros((batch, heads, _CONTEXT, width), np.float32)
            memory[:, :, :seen] = past
            views[name], out[name.replace("past", "present")] = memory[:, :, :seen], memory[:, :, : seen + 1]
    return lambda: list(program.run(views, out=out).values())


def bound(session: Any, inputs: dict[str, Array], outputs: Sequence[Array]) -> Step:
    """ONNX Runtime on memory that is bound once, so that it neither converts nor allocates."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)

    def step() -> Sequence[Array]:
        session.run_with_iobinding(binding)
        return outputs

    return step


def measure(program: tk.Program, session: Any, inputs: dict[str, Array], rounds: int) -> timing.Timings:
    expected = session.run(None, inputs)
    steps: dict[str, Step] = {
        US: _in_place(program, inputs),
        "run": lambda: session.run(None, inputs),
        "bound": bound(session, inputs, [np.empty_like(array) for array in expected]),
    }
    for name, step in steps.items():
        for actual, wanted in zip(step(), expected, strict=True):
            corpus.check(name, np.asarray(actual), wanted)
    return timing.compare(steps, rounds)


def main(argv: list[str]) -> None:
    parser = options.parser("decode", __doc__, timing.ROUNDS)
    parser.add_argument("--positions", nargs="+", type=options.positive, default=[32, 1000])
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], default="dynamo")
    given = parser.parse_args(argv)
    if max(given.positions) >= _CONTEXT:
        parser.error(f"the model has {_CONTEXT} positions")
    path = corpus.export_trained("distilgpt2", given.exporter, given.models_dir) / "model.onnx"

    options.start(given)
    bandwidth = _core._measure_read_bandwidth()
    print(f"The measured read bandwidth is {bandwidth / 1e9:.1f} GB/s. Above 1, Tensorkiln is faster.")
    print("ONNX Runtime's time is the better of run and run_with_iobinding.\n")
    program, session = tk.compile(path, cache=False), onnxruntime_session(path, given.threads)
    table = Table(["position", "time, ms", "onnxruntime, ms", "ratio", "MB read", "of bandwidth"])
    for position in given.positions:
        inputs = _inputs_at(session, position)
        # With one token, each multiply-add takes four new bytes, of a weight or of the cache.
        size = 2 * roofline.count_flops(path, inputs)
        timings = measure(program, session, inputs, given.rounds)
        best = min("run", "bound", key=timings.seconds)
        times = [f"{timings.seconds(name) * 1e3:.2f}" for name in (US, best)]
        ratio, share = timings.speedup(US, over=best), size / timings.seconds(US) / bandwidth
        table.add([str(position), *times, f"{ratio:.2f}x", f"{size / 1e6:.0f}", f"{share:.0%}"])
