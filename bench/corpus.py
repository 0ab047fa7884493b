"""The models that are benchmarked and tested, each with inputs and the result to expect."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.peers import Array, load_onnxruntime

# Real architectures with seeded random weights, which bench/export.py makes.
EXPORTED = (
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_b_16",
    "minilm",
    "bert_base",
    "gpt2",
    "whisper_tiny_encoder",
)
TRAINED_MINILM = "minilm_trained"
NAMES = (TRAINED_MINILM, *EXPORTED)
SMALL_NETWORKS = ("shufflenet_v2", "mobilenet_v3_small", "squeezenet")
"""Exported in the same way, and timed when they are named."""
SYMBOLIC = (TRAINED_MINILM, "minilm", "bert_base")
"""Those whose batch and length are named sizes."""
# A model of `EXPORTED`, and the recipe of bench/quantise.py that quantises it.
QUANTISED = (
    "resnet50-qdq",
    "resnet50-qoperator",
    "mobilenet_v2-qdq",
    "efficientnet_b0-qdq",
    "vit_b_16-dynamic",
    "minilm-dynamic",
    "bert_base-dynamic",
    "whisper_tiny_encoder-dynamic",
    "bert_base-int4",
)

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WHISPER_REPOSITORY = "openai/whisper-tiny"
TOLERANCE = 5e-4
"""On `relative_error`."""


@dataclass(frozen=True)
class Model:
    path: Path
    inputs: dict[str, Array]
    expected: Array

    @classmethod
    def from_folder(cls, folder: Path) -> "Model":
        inputs = {file.stem.removeprefix("input_"): np.load(file) for file in folder.glob("input_*.npy")}
        return cls(folder / "model.onnx", inputs, np.load(folder / "output_output.npy"))


def relative_error(actual: Array, expected: Array) -> float:
    """The L2 norm of the difference over that of `expected`; infinite for a wrong shape or a NaN."""
    if actual.shape != expected.shape:
        return np.inf
    error = np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))
    return np.inf if np.isnan(error) else float(error)


def check(runtime: str, actual: Array, expected: Array, tolerance: float = TOLERANCE) -> float:
    """Returns the error, or ends the benchmark if the result is wrong."""
    error = relative_error(actual, expected)
    if error > tolerance:
        sys.exit(f"{runtime} is wrong: relative L2 error {error:.1e} > {tolerance}")
    return error


def default_folder() -> Path:
    if folder := os.environ.get("TENSORKILN_MODELS_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorkiln" / "models"


def fetch_minilm(file: str = "onnx/model.onnx") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM_REPOSITORY, file))


def _on_random_words(path: Path, batch: int, length: int, types: bool) -> Model:
    """Each row but the first has some padding. The result is ONNX Runtime's."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    inputs = {"input_ids": ids * mask, "attention_mask": mask}
    if types:
        inputs["token_type_ids"] = np.zeros_like(ids)
    return Model(path, inputs, load_onnxruntime(path, 0)(inputs))


def trained_minilm(batch: int, length: int) -> Model:
    return _on_random_words(fetch_minilm(), batch, length, types=True)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder that takes that name at the end, so that an interrupted export never looks finished."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        draft = Path(temporary) / folder.name
        draft.mkdir()
        yield draft
        draft.rename(folder)


def _exported(folder: Path, module: str, *arguments: str) -> Path:
    if not folder.exists():
        # In another process, so that PyTorch's threads and memory are gone before anything is timed.
        command = [sys.executable, "-m", module, str(folder.resolve()), *arguments]
        subprocess.run(command, cwd=Path(__file__).parent.parent, check=True, stdout=sys.stderr)
    return folder


def export_trained(name: str, exporter: str, folder: Path) -> Path:
    """The folder that bench/export_trained.py fills, now if it is not there yet."""
    return _exported(folder / f"{name}_{exporter}", "bench.export_trained", name, exporter)


def export_sampled(name: str, folder: Path) -> Path:
    """The folder that bench/export_sampled.py fills, now if it is not there yet."""
    return _exported(folder / f"{name}_sampled", "bench.export_sampled", name)


def export_gguf(size: str, folder: Path) -> Path:
    """The folder that bench/export_gguf.py fills, now if it is not there yet."""
    return _exported(
        folder / f"smollm2_{size}", "bench.export_gguf", f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    )


def quantise(source: Path, recipe: str) -> Path:
    """The folder beside `source` that bench/quantise.py fills, now if it is not there yet."""
    folder = source.with_name(f"{source.name}-{recipe}")
    return _exported(folder, "bench.quantise", str(source.resolve()), recipe)


def numbered(folder: Path, stem: str) -> Iterator[dict[str, Array]]:
    """The arrays of <stem>0.npz, of <stem>1.npz, and so on."""
    for i in range(len(list(folder.glob(f"{stem}*.npz")))):
        yield dict(np.load(folder / f"{stem}{i}.npz"))


def load_quantised(name: str, folder: Path) -> Model:
    """One of `QUANTISED`. The result to expect is the float32 model's."""
    original, recipe = name.split("-")
    model = load(original, folder)
    return Model(quantise(model.path.parent, recipe) / "model.onnx", model.inputs, model.expected)


def load(name: str, folder: Path, batch: int = 1, length: int | None = None) -> Model:
    """Downloads or exports the model if it is not there yet. Only the `SYMBOLIC` ones take a length."""
    if name == TRAINED_MINILM:
        return trained_minilm(batch, length or 128)
    if batch > 1 and name not in SYMBOLIC:
        return Model.from_folder(_exported(folder / f"{name}_batch{batch}", "bench.export", name, str(batch)))
    model = Model.from_folder(_exported(folder / name, "bench.export", name, "1"))
    if batch == 1 and length is None:
        return model
    return _on_random_words(model.path, batch, length or 128, types=False)
