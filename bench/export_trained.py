"""Exports a trained model: `python -m bench.export_trained FOLDER NAME EXPORTER`.

EXPORTER is dynamo, torchscript, or opset14: TorchScript's, from before layer norm was an operator.
FOLDER gets model.onnx, and for each of a few input shapes an inputs<i>.npz and PyTorch's outputs<i>.npz.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bench.corpus import staged

DECODED_TOKENS = 32


@dataclass
class Recipe:
    module: torch.nn.Module
    example: dict[str, Any]
    """What the exporter traces. No named size is 0 or 1 in it, which would be taken for a constant."""
    axes: list[dict[int, str]]
    outputs: list[str]
    cases: list[Any]


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.model, *inputs)


def words(batch: int, length: int) -> Any:
    return torch.randint(100, 20000, (batch, length))


def padded(batch: int, length: int) -> Any:
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def whisper() -> Recipe:
    def logits(model: Any, features: Any, ids: Any) -> Any:
        # With no mask, the model uses an operator that the older exporter lacks.
        mask = torch.ones_like(ids)
        return (model(features, decoder_input_ids=ids, decoder_attention_mask=mask, use_cache=False).logits,)

    def inputs(length: int) -> dict[str, Any]:
        return {"features": torch.randn(1, 80, 3000) / 2, "ids": words(1, length)}

    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return Recipe(Wrapped(model, logits), inputs(4), [{}, {1: "length"}], ["logits"], [inputs(4), inputs(9)])


def detr() -> Recipe:
    def detections(model: Any, image: Any) -> Any:
        result = model(image)
        return result.logits, result.pred_boxes

    def inputs(height: int, width: int) -> dict[str, Any]:
        return {
            "image": torch.nn.functional.interpolate(torch.randn(1, 3, 8, 8), (height, width), mode="bicubic")
        }

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    cases = [inputs(224, 288), inputs(331, 250)]
    return Recipe(
        Wrapped(model, detections), cases[0], [{2: "height", 3: "width"}], ["logits", "boxes"], cases
    )


def t5() -> Recipe:
    def logits(model: Any, ids: Any, mask: Any, decoder_ids: Any) -> Any:
        return (model(ids, mask, decoder_input_ids=decoder_ids, use_cache=False).logits,)

    def inputs(batch: int, source: int, target: int) -> dict[str, Any]:
        return {
            "ids": words(batch, source),
            "mask": padded(batch, source),
            "decoder_ids": words(batch, target),
        }

    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    axes = [{0: "batch", 1: "source"}, {0: "batch", 1: "source"}, {0: "batch", 1: "target"}]
    cases = [inputs(2, 11, 5), inputs(1, 150, 1), inputs(3, 7, 20)]
    return Recipe(Wrapped(model, logits), cases[0], axes, ["logits"], cases)


def distilgpt2() -> Recipe:
    """Each case is one step of greedy decoding, with no cache: the test feeds back its own."""

    def step(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = model(
            ids, past_key_values=cache, attention_mask=mask, position_ids=positions, use_cache=True
        )
        layers = result.past_key_values.layers
        return result.logits, *(part for layer in layers for part in (layer.keys, layer.values))

    def inputs(ids: Any, seen: int) -> dict[str, Any]:
        total = seen + ids.shape[1]
        return {"ids": ids, "mask": torch.ones(1, total).long(), "positions": torch.arange(seen, total)[None]}

    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    parts = range(2 * model.config.n_layer)
    example = inputs(words(1, 3), 5) | {f"past{i}": torch.randn(1, 12, 5, 64) for i in parts}
    axes = [{1: "length"}, {1: "total"}, {1: "length"}, *({2: "past"} for _ in parts)]
    text = torch.tensor([[464, 2106, 286, 262, 3644, 318]])
    cases, expected = [inputs(text, 0)], []
    for _ in range(DECODED_TOKENS):
        expected.append(model(text, use_cache=False).logits[:, -cases[-1]["ids"].shape[1] :])
        cases.append(inputs(expected[-1][:, -1:].argmax(-1), text.shape[1]))
        text = torch.cat([text, cases[-1]["ids"]], 1)
    outputs = ["logits", *(f"present{i}" for i in parts)]
    return Recipe(Wrapped(model, step), example, axes, outputs, list(zip(cases, expected, strict=False)))


def export(recipe: Recipe, folder: Path, dynamo: bool, opset: int) -> None:
    for i, case in enumerate(recipe.cases):
        inputs, *outputs = case if isinstance(case, tuple) else (case, *recipe.module(*case.values()))
        np.savez(folder / f"inputs{i}.npz", **inputs)
        np.savez(folder / f"outputs{i}.npz", **dict(zip(recipe.outputs, outputs, strict=False)))
    sizes: dict[str, Any]
    if dynamo:
        sizes = {"dynamic_shapes": (tuple(recipe.axes),)}
    else:
        sizes = {"dynamic_axes": dict(zip(recipe.example, recipe.axes, strict=True))}
    torch.onnx.export(
        recipe.module,
        tuple(recipe.example.values()),
        str(folder / "model.onnx"),
        input_names=list(recipe.example),
        output_names=recipe.outputs,
        opset_version=opset,
        dynamo=dynamo,
        verbose=False,
        **sizes,
    )


def main(folder: Path, name: str, exporter: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.no_grad(), staged(folder) as draft:
        recipe = {"whisper": whisper, "detr": detr, "t5": t5, "distilgpt2": distilgpt2}[name]()
        export(recipe, draft, dynamo=exporter == "dynamo", opset=14 if exporter == "opset14" else 18)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
