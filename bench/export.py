"""Exports an architecture to ONNX, with seeded random weights: `python -m bench.export FOLDER NAME BATCH`.

FOLDER gets model.onnx, an input_<name>.npy for each input, and PyTorch's result in output_output.npy.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.corpus import staged


@dataclass(frozen=True)
class Architecture:
    module: Any
    inputs: dict[str, Any]
    dynamic: bool = False
    """Whether the first two axes of every input are named sizes."""
    dynamo: bool = True
    """False for the older TorchScript exporter, whose files are as common."""


class _FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """A transformers model with positional inputs and one result."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any, mask: Any = None) -> Any:
        return self.model(x, attention_mask=mask)[0]


def _vision(name: str, dynamo: bool = True) -> Architecture:
    from torchvision.models import get_model

    return Architecture(get_model(name, weights=None), {"image": torch.randn(1, 3, 224, 224)}, dynamo=dynamo)


def _tokens(vocabulary: int, length: int, padding: int) -> dict[str, Any]:
    mask = (torch.arange(length) < length - padding).long()[None]
    return {"input_ids": torch.randint(vocabulary, (1, length)), "attention_mask": mask}


def bert(layers: int, width: int, length: int = 128, **settings: int) -> Architecture:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=layers, hidden_size=width, intermediate_size=4 * width, **settings)
    module = _FirstOutput(BertModel(config, add_pooling_layer=False))
    return Architecture(module, _tokens(config.vocab_size, length, padding=length // 8), dynamic=True)


def gpt2(length: int = 128, **settings: int) -> Architecture:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(use_cache=False, **settings)
    return Architecture(_FirstOutput(GPT2LMHeadModel(config)), _tokens(config.vocab_size, length, padding=0))


def _whisper_encoder() -> Architecture:
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    module = _FirstOutput(WhisperEncoder(WhisperConfig()))
    return Architecture(module, {"input_features": torch.randn(1, 80, 3000)})


_ARCHITECTURES: dict[str, Callable[[], Architecture]] = {
    "resnet50": partial(_vision, "resnet50", dynamo=False),
    "mobilenet_v2": partial(_vision, "mobilenet_v2"),
    "mobilenet_v3_small": partial(_vision, "mobilenet_v3_small"),
    "shufflenet_v2": partial(_vision, "shufflenet_v2_x1_0"),
    "squeezenet": partial(_vision, "squeezenet1_1"),
    "efficientnet_b0": partial(_vision, "efficientnet_b0"),
    "convnext_tiny": partial(_vision, "convnext_tiny", dynamo=False),
    "vit_b_16": partial(_vision, "vit_b_16"),
    "minilm": partial(bert, layers=6, width=384),
    "bert_base": partial(bert, layers=12, width=768),
    "gpt2": gpt2,
    "whisper_tiny_encoder": _whisper_encoder,
}


def randomize(architecture: Architecture) -> None:
    """Replaces initial zeros and ones, behind which a skipped or misplaced operator would go unseen."""
    module = architecture.module.eval()
    with torch.no_grad():
        for name, weight in module.named_parameters():
            if "layer_scale" in name:
                weight.uniform_(0.1, 0.5)
            elif bool((weight == 1).all()):
                weight.uniform_(0.7, 1.3)
            elif not weight.any():
                weight.normal_(std=0.1 if weight.ndim == 1 else 0.02)

        # Statistics taken from real activations keep every layer near unit scale.
        norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
        if norms:
            module(*(torch.randn(4, *x.shape[1:]) for x in architecture.inputs.values()))
    module.eval()


def export(architecture: Architecture, folder: Path) -> None:
    """Fills an existing folder."""
    examples = tuple(architecture.inputs.values())
    with torch.no_grad():
        np.save(folder / "output_output.npy", architecture.module(*examples).numpy())
    for name, value in architecture.inputs.items():
        np.save(folder / f"input_{name}.npy", value.numpy())

    named_axes = None
    if architecture.dynamic:
        # The exporter would take a batch of one to be a constant.
        examples = tuple(torch.cat([x, x]) for x in examples)
        named_axes = [{0: "batch", 1: "sequence"} for _ in examples]
    torch.onnx.export(
        architecture.module,
        examples,
        str(folder / "model.onnx"),
        input_names=list(architecture.inputs),
        output_names=["output"],
        opset_version=18,
        dynamo=architecture.dynamo,
        dynamic_shapes=named_axes,
        external_data=False,
        verbose=False,
    )


def seeded(name: str) -> Architecture:
    """The same weights and inputs every time."""
    torch.manual_seed(0)
    architecture = _ARCHITECTURES[name]()
    randomize(architecture)
    return architecture


def main(folder: Path, name: str, batch: int) -> None:
    print(f"Exporting {name} to {folder}")
    architecture = seeded(name)
    for port, x in architecture.inputs.items():
        architecture.inputs[port] = torch.cat([x.roll(row, -1) for row in range(batch)])
    with staged(folder) as draft:
        export(architecture, draft)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
