"""The models that are benchmarked and tested, each with inputs and the result to expect."""

import os
import subprocess
import sys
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

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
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


def default_folder() -> Path:
    if folder := os.environ.get("TENSORKILN_MODELS_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorkiln" / "models"


def fetch_minilm(file: str = "onnx/model.onnx") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM_REPOSITORY, file))


def trained_minilm(batch: int, length: int) -> Model:
    """Random words, each row but the first with some padding. The result is ONNX Runtime's."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    inputs = {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    path = fetch_minilm()
    return Model(path, inputs, load_onnxruntime(path, 0)(inputs))


def load(name: str, folder: Path) -> Model:
    """Downloads or exports the model if it is not there yet."""
    if name == TRAINED_MINILM:
        return trained_minilm(1, 128)
    if not (folder / name).exists():
        # In another process, so that PyTorch's threads and memory are gone before anything is timed.
        command = [sys.executable, "-m", "bench.export", str(folder.resolve()), name]
        subprocess.run(command, cwd=Path(__file__).parent.parent, check=True, stdout=sys.stderr)
    return Model.from_folder(folder / name)
