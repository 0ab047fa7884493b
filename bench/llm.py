"""SmolLM2 from GGUF files, beside llama.cpp on the same files and the same number of threads."""

import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bench import corpus, options, samples, timing
from bench.peers import US, Array
from bench.table import Table
from tensorkiln import _core, llm

PEER = "llama.cpp"
_NAMES = [f"{size}-{kind}" for size in ("360M", "1.7B") for kind in ("Q4_0", "Q4_K_M", "Q8_0")]
_PARTS = ("speed", "accuracy", "startup")
_TEXT = " ".join(samples.TEST_SENTENCES + samples.CALIBRATION_SENTENCES)
_TOKENS_IN_A_TURN = 4


class _Ours:
    def __init__(self, model: llm.Model) -> None:
        self._session = model.session()

    def feed(self, start: int, tokens: Sequence[int]) -> Array:
        """Keeps `start` tokens, and gives the logits after these."""
        self._session.truncate(start)
        return self._session.feed(tokens).numpy()


class _Theirs:
    def __init__(self, path: Path, threads: int, context: int, flash: bool) -> None:
        from llama_cpp import Llama

        self._model = Llama(
            str(path),
            n_ctx=context,
            n_batch=context,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash,
            verbose=False,
        )

    def feed(self, start: int, tokens: Sequence[int]) -> Array:
        from llama_cpp import llama_get_logits_ith

        self._model.n_tokens = start
        self._model.eval(tokens)
        return np.ctypeslib.as_array(
            llama_get_logits_ith(self._model.ctx, -1), (self._model.n_vocab(),)
        ).copy()


def _decode(runtime: _Ours | _Theirs, start: int, tokens: Sequence[int]) -> None:
    for i, token in enumerate(tokens):
        runtime.feed(start + i, [token])


def _bytes_for_a_token(path: Path, position: int) -> int:
    """Every weight, since the embeddings are also the last layer, and the keys and values in float16."""
    from gguf import GGUFReader

    tensors = GGUFReader(path).tensors
    cached = sum(
        int(tensor.shape[1]) for tensor in tensors if tensor.name.endswith(("attn_k.weight", "attn_v.weight"))
    )
    return sum(int(tensor.n_bytes) for tensor in tensors) + 2 * cached * position


def _speed(files: Mapping[str, Path], lengths: Sequence[int], threads: int, rounds: int) -> None:
    print(f"\n{PEER}'s speed is the better of that with and without flash attention. Above 1, we are faster.")
    table = Table(
        [
            "file".ljust(12),
            "tokens",
            "prompt, tokens/s",
            f"vs {PEER}",
            "decoding, tokens/s",
            f"vs {PEER}",
            "of read bandwidth",
        ]
    )
    for name, path in files.items():
        model = llm.load(path, threads=threads)
        peers = {
            f"flash={flash}": _Theirs(path, threads, max(lengths) + 256, flash) for flash in (False, True)
        }
        runtimes: dict[str, _Ours | _Theirs] = {US: _Ours(model), **peers}
        for length in lengths:
            tokens = np.resize(model.encode(_TEXT), length).tolist()
            seconds, logits = {}, {}
            for key, runtime in runtimes.items():
                runtime.feed(0, tokens[:32])
                timing.wait_until_idle()
                start = time.perf_counter()
                logits[key] = runtime.feed(0, tokens)
                seconds[key] = time.perf_counter() - start
            corpus.check(US, _probabilities(logits[US]), _probabilities(logits["flash=False"]), 0.3)
            steps = {
                key: partial(_decode, it, length, tokens[:_TOKENS_IN_A_TURN]) for key, it in runtimes.items()
            }
            timings = timing.compare(steps, rounds)
            rate = _TOKENS_IN_A_TURN / timings.seconds(US)
            share = rate * _bytes_for_a_token(path, length) / _core._measure_read_bandwidth()
            prompt = min(seconds[peer] for peer in peers) / seconds[US]
            decoding = min(timings.speedup(US, over=peer) for peer in peers)
            table.add(
                [
                    name,
                    str(length),
                    f"{length / seconds[US]:.0f}",
                    f"{prompt:.2f}x",
                    f"{rate:.1f}",
                    f"{decoding:.2f}x",
                    f"{share:.0%}",
                ]
            )


def _probabilities(logits: Array) -> Array:
    powers = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    result: Array = powers / powers.sum(-1, keepdims=True)
    return result


def _accuracy(files: Mapping[str, Path], threads: int, count: int = 128) -> None:
    def predictions(runtime: _Ours | _Theirs, tokens: Sequence[int]) -> Array:
        runtime.feed(0, tokens[:-count])
        first = len(tokens) - count
        return _probabilities(np.stack([runtime.feed(first + i, [t]) for i, t in enumerate(tokens[first:])]))

    print(
        f"\nThe mean KL divergence from the float16 file's predictions, on the last {count} tokens of a text."
    )
    table = Table(["file".ljust(12), "ours    ", PEER, "ratio"])
    references: dict[Path, Array] = {}
    for name, path in files.items():
        model = llm.load(path, threads=threads)
        tokens, floats = model.encode(_TEXT)[: 2 * count], path.with_name("F16.gguf")
        if floats not in references:
            references[floats] = predictions(_Ours(llm.load(floats, threads=threads)), tokens)
        p = references[floats]
        ours, theirs = (
            (p * np.log(p / predictions(runtime, tokens))).sum(-1).mean()
            for runtime in (_Ours(model), _Theirs(path, threads, 2 * count, False))
        )
        table.add([name, f"{ours:.5f}", f"{theirs:.5f}", f"{ours / theirs:.2f}"])


def _first_token(runtime: str, path: Path, threads: int) -> tuple[float, int]:
    """The seconds until a new process prints it, and the process's peak bytes."""
    command = [sys.executable, "-m", "bench.first_token", runtime, str(path), str(threads)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        process.stdout.readline()
        return time.perf_counter() - start, int(process.stdout.readline())


def _startup(files: Mapping[str, Path], threads: int, rounds: int = 3) -> None:
    print("\nFrom the start of Python to the first token of a chat, with warm caches. Lower is better.")
    table = Table(["file".ljust(12), "seconds", f"over {PEER}'s", "peak memory over the file", f"{PEER}'s"])
    for name, path in files.items():
        _, *runs = (
            [_first_token(runtime, path, threads) for runtime in (US, PEER)] for _ in range(rounds + 1)
        )
        seconds = statistics.median(ours[0] for ours, _ in runs)
        ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in runs)
        table.add(
            [
                name,
                f"{seconds:.2f}",
                f"{ratio:.2f}x",
                *(f"{peak / path.stat().st_size:.2f}" for _, peak in runs[-1]),
            ]
        )


def main(argv: list[str]) -> None:
    parser = options.parser("llm", __doc__, 6, _NAMES, known=_NAMES)
    parser.add_argument(
        "--lengths", nargs="+", type=options.positive, default=[512, 2048], help="of the prompts"
    )
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    given = parser.parse_args(argv)
    files = {
        name: corpus.export_gguf(name.split("-")[0], given.models_dir) / f"{name.split('-')[1]}.gguf"
        for name in given.names
    }

    options.start(given)
    print(f"llama-cpp-python {version('llama-cpp-python')}, compiled for this CPU.")
    if "speed" in given.only:
        _speed(files, given.lengths, given.threads, given.rounds)
    if "accuracy" in given.only:
        _accuracy(files, given.threads)
    if "startup" in given.only:
        _startup(files, given.threads)
