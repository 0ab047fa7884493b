"""Quantised files, beside the faster of ONNX Runtime and OpenVINO on the same number of threads."""

import json
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bench import corpus, options, samples, timing
from bench.models import Loader, Result
from bench.peers import PEERS, US, Array, load_onnxruntime, load_tensorkiln
from bench.table import Table
from tensorkiln import _core

REFERENCE = "onnxruntime"
_WRONG = 2.0
"""Beyond this many times the reference's error, our result is wrong and not merely rounded."""

_UNSTABLE_TOLERANCE = 0.15
"""Our spectrum of Kokoro in float32 is 0.06 from ONNX Runtime's, and quantising moves theirs by 0.04."""

_KOKORO_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PHONEMES = "ðə fˈɛɹi wʌz kˈænsəld, sO wi spˈɛnt ðə nˈIt bI ðə hˈɑɹbəɹ."  # noqa: RUF001


@dataclass(frozen=True)
class Case:
    model: corpus.Model
    """A quantised file, with the float32 model's result."""
    compared: Callable[[Array], Array] = np.asarray
    """What of a result its error is measured on."""
    unstable_original: Path | None = None
    """A float32 file on which runtimes disagree, so that each one's error is from its own result."""


def _published_minilm(batch: int) -> Case:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(corpus.fetch_minilm("tokenizer.json")))
    tokenizer.enable_padding()  # To the longest, where the file says a fixed length.
    rows = tokenizer.encode_batch(samples.TEST_SENTENCES[:batch])
    ids, mask = np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    expected = load_onnxruntime(corpus.fetch_minilm(), 0)(inputs)
    model = corpus.Model(corpus.fetch_minilm("onnx/model_quantized.onnx"), inputs, expected)
    return Case(model, lambda states: states[mask != 0])


def _spectrum(waveform: Array, frame: int = 256) -> Array:
    """Rounding moves the phases and durations of speech, which leaves no sample the same, but not this.

    The magnitudes are compressed, or the mean would follow the loud clicks that a made-up voice has.
    """
    frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), frame)[:: frame // 2]
    spectrum: Array = (np.abs(np.fft.rfft(frames * np.hanning(frame))) ** 0.3).mean(axis=0)
    return spectrum


def _published_kokoro() -> Case:
    """With a seeded style vector in place of a voice."""
    from huggingface_hub import hf_hub_download

    def fetch(file: str) -> Path:
        return Path(hf_hub_download(_KOKORO_REPOSITORY, file))

    vocabulary = json.loads(fetch("tokenizer.json").read_bytes())["model"]["vocab"]
    inputs: dict[str, Array] = {
        "input_ids": np.array([[vocabulary[phoneme] for phoneme in f"${_PHONEMES}$"]]),
        "style": np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10,
        "speed": np.ones(1, np.float32),
    }
    original = fetch("onnx/model.onnx")
    model = corpus.Model(fetch("onnx/model_quantized.onnx"), inputs, load_onnxruntime(original, 0)(inputs))
    # It takes the phases of Fourier bins that hold only rounding errors, so runtimes differ even in float32.
    return Case(model, _spectrum, original)


_PUBLISHED: dict[str, Callable[[], Case]] = {
    **{f"published_minilm-batch{batch}": partial(_published_minilm, batch) for batch in (1, 8, 16)},
    "published_kokoro": _published_kokoro,
}


def measure(case: Case, loaders: Mapping[str, Loader], threads: int, rounds: int) -> Result:
    """Leaves out any peer but the reference that refuses the file."""
    model, contenders, results = case.model, {}, {}
    for name, load in loaders.items():
        try:
            contenders[name] = partial(load(model.path, threads), model.inputs)
        except Exception:  # The peers' errors have no other base in common.
            if name in (US, REFERENCE):
                raise
        else:
            results[name] = case.compared(contenders[name]())
    expected = case.compared(model.expected)
    errors = {name: corpus.relative_error(result, expected) for name, result in results.items()}
    if original := case.unstable_original:
        corpus.check(US, results[US], expected, _UNSTABLE_TOLERANCE)
        for name, result in results.items():
            own = case.compared(loaders[name](original, threads)(model.inputs))
            errors[name] = corpus.relative_error(result, own)
    else:
        corpus.check(US, results[US], expected, _WRONG * errors[REFERENCE])
    return Result(errors, timing.compare(contenders, rounds))


def _compare(cases: Mapping[str, Case], threads: int, rounds: int, with_mean: bool) -> None:
    loaders: dict[str, Loader] = {US: load_tensorkiln, **PEERS}
    speeds = [*(f"vs {peer}" for peer in PEERS), "vs the faster"]
    errors = ["our error", *(f"{peer}'s" for peer in PEERS), f"ours / {REFERENCE}'s"]
    print()
    table = Table(["file".ljust(28), "time, ms", *speeds, *errors])
    least = []
    for name, case in cases.items():
        result = measure(case, loaders, threads, rounds)
        speedups = {peer: result.timings.speedup(US, over=peer) for peer in result.errors if peer != US}
        least.append(min(speedups.values()))
        table.add(
            [
                name,
                f"{result.timings.seconds(US) * 1e3:.2f}",
                *(f"{speedups[peer]:.2f}x" if peer in speedups else "refused" for peer in PEERS),
                f"{least[-1]:.2f}x",
                *(f"{result.errors[runtime]:.4f}" if runtime in result.errors else "" for runtime in loaders),
                f"{result.errors[US] / result.errors[REFERENCE]:.2f}",
            ]
        )
    if with_mean:
        mean = f"{statistics.geometric_mean(least):.2f}x"
        table.add(["geometric mean", *[""] * len(speeds), mean, *[""] * len(errors)])


def main(argv: list[str]) -> None:
    names = (*corpus.QUANTISED, *_PUBLISHED)
    given = options.parser("quantised", __doc__, timing.ROUNDS, names, known=names).parse_args(argv)
    published = {name: _PUBLISHED[name]() for name in given.names if name in _PUBLISHED}
    exported = {
        name: Case(corpus.load_quantised(name, given.models_dir))
        for name in given.names
        if name not in published
    }

    options.start(given)
    peak = _core._measure_integer_peak()
    print(f"openvino {version('openvino')}. The measured integer peak is {peak / 1e9:.0f} GOP/s.")
    print("Speed is the median of the rounds' ratios; above 1, Tensorkiln is faster.")
    print("An error is the relative L2 distance from the float32 model's result.")
    if "published_kokoro" in published:
        print("Kokoro's is between spectra, and from each runtime's own float32 result.")
    if exported:
        _compare(exported, given.threads, given.rounds, with_mean=len(exported) > 1)
    if published:
        _compare(published, given.threads, given.rounds, with_mean=False)
