"""precision="int8" on trained models and real inputs, beside the peers with their own quantisers."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln as tk
from bench import corpus, options, timing
from bench.peers import PEERS, US, Array, Inputs, onnxruntime_session, openvino_request
from bench.table import Table

FLOAT = "float32"
_MOST_TOKENS = 64
Runner = Callable[[Inputs], Sequence[Array]]
"""Returns every output."""


@dataclass(frozen=True)
class _Recipes:
    """Those of bench/quantise.py. We get calibration data only where ONNX Runtime does."""

    onnxruntime: str
    openvino: str


_MODELS = {
    **dict.fromkeys(
        ["minilm", "bert_base", "roberta", "mpnet", "whisper"], _Recipes("dynamic", "nncf_transformer")
    ),
    **dict.fromkeys(["resnet50", "mobilenet_v3"], _Recipes("qdq", "nncf")),
    **dict.fromkeys(["vit", "detr"], _Recipes("qdq", "nncf_transformer")),
}


def _ours(folder: Path, threads: int, **settings: Any) -> Runner:
    program = tk.compile(folder / "model.onnx", threads=threads, cache=False, **settings)
    return lambda inputs: [output.numpy() for output in program.run(inputs).values()]


def _onnxruntime(folder: Path, threads: int) -> Runner:
    return partial(onnxruntime_session(folder / "model.onnx", threads).run, None)


def _openvino(folder: Path, threads: int) -> Runner:
    request = openvino_request(folder / "model.xml", threads)
    return lambda inputs: request.infer(inputs, share_inputs=True).to_tuple()


def _runners(folder: Path, recipes: _Recipes, peers: Sequence[str], threads: int) -> dict[str, Runner]:
    calibration = None if recipes.onnxruntime == "dynamic" else corpus.numbered(folder, "calibration")
    runners = {
        FLOAT: _ours(folder, threads),
        US: _ours(folder, threads, precision="int8", calibration=calibration),
    }
    if "onnxruntime" in peers:
        runners["onnxruntime"] = _onnxruntime(corpus.quantise(folder, recipes.onnxruntime), threads)
    if "openvino" in peers:
        with contextlib.suppress(RuntimeError):  # It cannot compile all that NNCF makes.
            runners["openvino"] = _openvino(corpus.quantise(folder, recipes.openvino), threads)
    return runners


def errors(run: Runner, cases: Sequence[tuple[Inputs, Inputs]]) -> dict[str, float]:
    """For each output, over all the pairs of inputs and expected outputs together. Padding does not count."""
    pairs: dict[str, list[Array]] = {}
    for inputs, outputs in cases:
        real = inputs["attention_mask"] != 0 if "attention_mask" in inputs else ...
        for (name, expected), actual in zip(outputs.items(), run(inputs), strict=True):
            pairs.setdefault(name, []).append(np.stack([actual[real].ravel(), expected[real].ravel()]))
    return {name: corpus.relative_error(*np.concatenate(parts, axis=1)) for name, parts in pairs.items()}


def _add_rows(
    table: Table, name: str, folder: Path, runners: Mapping[str, Runner], peers: Sequence[str], rounds: int
) -> None:
    cases = list(zip(corpus.numbered(folder, "inputs"), corpus.numbered(folder, "outputs"), strict=True))
    inputs, expected = cases[0]
    for actual, wanted in zip(runners[FLOAT](inputs), expected.values(), strict=True):
        corpus.check(f"{US} in {FLOAT}", actual, wanted)
    found = {runtime: errors(run, cases) for runtime, run in runners.items() if runtime != FLOAT}
    timings = timing.compare({runtime: partial(run, inputs) for runtime, run in runners.items()}, rounds)
    speeds = [f"{timings.seconds(US) * 1e3:.2f}"]
    speeds += [f"{timings.speedup(US, over=it):.2f}x" if it in runners else "" for it in (FLOAT, *peers)]
    for output in expected:
        cells = [f"{found[it][output]:.4f}" if it in found else "refused" for it in (US, *peers)]
        table.add([f"{name}: {output}", *cells, *speeds])
        speeds = [""] * len(speeds)


def _transcribe(encoder: Runner, decoder: Runner, inputs: Inputs, tokenizer: Any) -> str:
    """Greedily, as English with no timestamps."""
    prompt = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"
    ids, end = [tokenizer.token_to_id(token) for token in prompt], tokenizer.token_to_id("<|endoftext|>")
    [states] = encoder(inputs)
    while ids[-1] != end and len(ids) < _MOST_TOKENS:
        [logits] = decoder({"ids": np.array([ids]), "states": states})
        ids.append(int(logits[0, : end + 1].argmax()))  # Those after `end` are not text.
    return str(tokenizer.decode(ids)).strip()


def _transcripts(folder: Path, encoders: Mapping[str, Runner], threads: int) -> list[str]:
    """Lines that say how each differs from float32's. The decoder is quantised too."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(corpus.WHISPER_REPOSITORY, "tokenizer.json"))
    peers = [peer for peer in encoders if peer == "onnxruntime"]  # NNCF would need the decoder's inputs.
    recordings = list(corpus.numbered(folder, "inputs"))
    texts = {
        runtime: [_transcribe(encoders[runtime], decoder, inputs, tokenizer) for inputs in recordings]
        for runtime, decoder in _runners(folder / "decoder", _MODELS["whisper"], peers, threads).items()
    }
    expected = texts.pop(FLOAT)
    lines = ["", f"Whisper-tiny's transcripts in {FLOAT}:", *(f"  {text}" for text in expected)]
    for runtime, found in texts.items():
        differing = [f"  {text}" for text, wanted in zip(found, expected, strict=True) if text != wanted]
        same = f"{runtime} in int8: {len(found) - len(differing)} of {len(found)} are the same"
        lines += [same + (". The rest:" if differing else "."), *differing]
    return lines


def main(argv: list[str]) -> None:
    parser = options.parser("accuracy", __doc__, 10, list(_MODELS), known=list(_MODELS))
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    given = parser.parse_args(argv)
    folders = {name: corpus.export_sampled(name, given.models_dir) for name in given.names}
    for name, folder in folders.items():
        for peer in given.peers:
            corpus.quantise(folder, getattr(_MODELS[name], peer))

    options.start(given)
    print("An error is the relative L2 distance from PyTorch's float32 results, on all the test inputs.")
    print("Images: every quantiser is calibrated on the same photographs, and tested on others.")
    print("Text and speech: we and ONNX Runtime's dynamic quantiser get no data.")
    if "openvino" in given.peers:
        print(f"OpenVINO {version('openvino')} runs what NNCF made, always with calibration data.")
    print("Speed is on four sentences, a photograph, or Whisper's encoder; above 1, our int8 is faster.\n")
    headings = ["our error", *(f"{peer}'s" for peer in given.peers), "time, ms", f"vs our {FLOAT}"]
    table = Table(["model: output".ljust(20), *headings, *(f"vs {peer} int8" for peer in given.peers)])
    notes = []
    for name, folder in folders.items():
        runners = _runners(folder, _MODELS[name], given.peers, given.threads)
        _add_rows(table, name, folder, runners, given.peers, given.rounds)
        if name == "whisper":
            notes = _transcripts(folder, runners, given.threads)
    for line in notes:
        print(line)
