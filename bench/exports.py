"""A token of a decoder that ONNX Runtime GenAI's builder or Optimum exported, beside ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln as tk
from bench import corpus, options, timing
from bench.decode import Step, bound
from bench.peers import US, Array, onnxruntime_session
from bench.table import Table
from tensorkiln import ort

_PAST = "past_key_values"


def _inputs(session: Any, ids: Array, cache: Sequence[Array]) -> dict[str, Array]:
    names, seen = [port.name for port in session.get_inputs()], cache[0].shape[2]
    known = {
        "input_ids": ids,
        "attention_mask": np.ones((1, seen + ids.shape[1]), np.int64),
        "position_ids": np.arange(seen, seen + ids.shape[1])[None],
        "use_cache_branch": np.array([seen > 0]),
    }
    past = dict(zip((name for name in names if name.startswith(_PAST)), cache, strict=True))
    return {name: known[name] for name in names if name in known} | past


def _inputs_at(session: Any, position: int, head_size: int) -> dict[str, Array]:
    """With the cache of that many random tokens."""
    ids = np.random.default_rng(0).integers(100, 20000, (1, position + 1))
    ports = [port for port in session.get_inputs() if port.name.startswith(_PAST)]
    empty = [np.zeros((1, port.shape[1], 0, head_size), np.float32) for port in ports]
    return _inputs(session, ids[:, -1:], session.run(None, _inputs(session, ids[:, :-1], empty))[1:])


def _with_room(inputs: dict[str, Array]) -> dict[str, Array]:
    """Each part of the cache, at the start of memory for twice as many tokens."""
    return {name: np.concatenate([it, 0 * it], 2) for name, it in inputs.items() if name.startswith(_PAST)}


def _in_place(program: tk.Program, inputs: dict[str, Array], seen: int) -> Step:
    memory = _with_room(inputs)
    views = inputs | {name: it[:, :, :seen] for name, it in memory.items()}
    out = {name.replace(_PAST, "present"): it[:, :, : seen + 1] for name, it in memory.items()}
    return lambda: list(program.run(views, out=out).values())


def _shared(session: Any, inputs: dict[str, Array], logits: Array) -> Step:
    """As GenAI runs `GroupQueryAttention`: past and present are one buffer."""
    memory = _with_room(inputs)
    return bound(session, inputs | memory, [np.empty_like(logits), *memory.values()])


def _measure(path: Path, position: int, threads: int, rounds: int, head_size: int) -> list[str]:
    program, session = tk.compile(path, threads=threads), onnxruntime_session(path, threads)
    inputs = _inputs_at(session, position, head_size)
    expected = session.run(None, inputs)
    ours = {US: _in_place(program, inputs, position)}
    theirs = {"bound": bound(session, inputs, [np.empty_like(it) for it in expected])}
    if b"GroupQueryAttention" in path.read_bytes():
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = threads
        ours["I/O binding"] = _shared(ort.InferenceSession(path, settings), inputs, expected[0])
        theirs["shared"] = _shared(session, inputs, expected[0])
    for name, step in (ours | theirs).items():
        # Four-bit files round their activations, which magnifies any other difference in rounding.
        corpus.check(name, np.asarray(step()[0]), expected[0], 0.1 if "shared" in theirs else 1e-3)
    timings = timing.compare(ours | theirs, rounds)
    best = min(theirs, key=timings.seconds)
    ratios = [
        f"{timings.speedup(name, over=best):.2f}x" if name in ours else "" for name in (US, "I/O binding")
    ]
    return [f"{timings.seconds(US) * 1e3:.2f}", f"{timings.seconds(best) * 1e3:.2f}", *ratios]


def main(argv: list[str]) -> None:
    parser = options.parser("exports", __doc__, 10)
    parser.add_argument("files", nargs="+", type=Path, help="ONNX files with a float32 cache")
    parser.add_argument("--position", type=options.positive, default=2048)
    parser.add_argument("--head-size", type=options.positive, default=64)
    given = parser.parse_args(argv)
    options.start(given)
    print("ONNX Runtime has bound memory, shared by past and present if it can. Above 1, we are faster.\n")
    table = Table(["folder".ljust(20), "time, ms", "onnxruntime, ms", "with out=", "with I/O binding"])
    for path in given.files:
        table.add(
            [path.parent.name, *_measure(path, given.position, given.threads, given.rounds, given.head_size)]
        )
