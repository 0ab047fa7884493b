"""How soon a cancelled run ends, and memory while eight threads cancel at random."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tensorkiln as tk
from bench import corpus, options

THREADS = 8


def resident_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1024


def attempt(program: tk.Program, model: corpus.Model, expected: np.ndarray, after: float) -> float | None:
    """The seconds from the request to the end of the run, or None if it finished first."""
    token, asked = tk.CancelToken(), []

    def cancel() -> None:
        asked.append(time.perf_counter())
        token.cancel()

    timer = threading.Timer(after, cancel)
    timer.start()
    try:
        (result,) = program.run(model.inputs, cancel=token).values()
    except tk.CancelledError:
        return time.perf_counter() - asked[0]
    finally:
        timer.cancel()
    if not np.array_equal(result.numpy(), expected):
        sys.exit("a run that finished is wrong")
    return None


def main(argv: list[str]) -> None:
    parser = options.parser("cancelling", __doc__, 50, ["resnet50", "gpt2", "whisper_tiny_encoder", "minilm"])
    parser.add_argument(
        "--seconds", type=options.positive, default=60, help="of the last model on eight threads"
    )
    given = parser.parse_args(argv)
    options.start(given)
    rng = random.Random(0)
    for name in given.names:
        model = corpus.load(name, given.models_dir)
        program = tk.compile(model.path)
        (expected,) = (y.numpy() for y in program.run(model.inputs).values())
        start = time.perf_counter()
        program.run(model.inputs)
        seconds = time.perf_counter() - start
        delays = [attempt(program, model, expected, rng.random() * seconds) or 0 for _ in range(given.rounds)]
        print(f"{name}: a run takes {seconds * 1e3:.0f} ms, and stops within {max(delays) * 1e3:.1f} ms")

    def keep_trying(end: float) -> list[float | None]:
        results = []
        while time.perf_counter() < end:
            results.append(attempt(program, model, expected, rng.random() * 2 * THREADS * seconds))
        return results

    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(4):
            results = [
                r
                for part in pool.map(keep_trying, [time.perf_counter() + given.seconds / 4] * THREADS)
                for r in part
            ]
            program.release_memory()
            print(f"{len(results)} runs, {results.count(None)} finished; {resident_mib():.1f} MiB resident")
