"""Exports a trained model with inputs from bench/samples.py: `python -m bench.export_sampled FOLDER NAME`.

FOLDER gets what bench/export_trained.py writes, and a calibration<i>.npz for each of some other inputs.
Whisper's has its encoder so, and its decoder in a folder of that name.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers

from bench import corpus, samples
from bench.export_trained import Recipe, Wrapped, export

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SENTENCES_IN_A_BATCH = 4
Calibration = list[dict[str, Any]]


def _encoder(repository: str) -> tuple[Recipe, Calibration]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)

    def batches(sentences: Sequence[str], size: int) -> list[dict[str, Any]]:
        parts = (list(sentences[at : at + size]) for at in range(0, len(sentences), size))
        tokens = (tokenizer(part, padding=True, return_tensors="pt") for part in parts)
        return [{name: batch[name] for name in ("input_ids", "attention_mask")} for batch in tokens]

    model = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False)
    module = Wrapped(model, lambda model, ids, mask: (model(ids, attention_mask=mask).last_hidden_state,))
    cases = batches(samples.TEST_SENTENCES, _SENTENCES_IN_A_BATCH)
    axes = [{0: "batch", 1: "sequence"}] * 2
    return Recipe(module, cases[0], axes, ["states"], cases), batches(samples.CALIBRATION_SENTENCES, 1)


def _on_photographs(
    module: Wrapped, outputs: list[str], size: tuple[int, int], mean: Any, deviation: Any
) -> tuple[Recipe, Calibration]:
    def images(photographs: Sequence[tuple[str, ...]]) -> list[dict[str, Any]]:
        shift, scale = (torch.tensor(values).reshape(-1, 1, 1) for values in (mean, deviation))
        return [{"image": (torch.tensor(x) - shift) / scale} for x in samples.crops(photographs, 4, *size)]

    cases = images(samples.TEST_PHOTOGRAPHS)
    return Recipe(module, cases[0], [{}], outputs, cases), images(samples.CALIBRATION_PHOTOGRAPHS)


def _classifier(name: str) -> tuple[Recipe, Calibration]:
    module = Wrapped(timm.create_model(name, pretrained=True), lambda model, image: (model(image),))
    return _on_photographs(module, ["logits"], (224, 224), *_IMAGENET)


def _vit() -> tuple[Recipe, Calibration]:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    module = Wrapped(model, lambda model, image: (model(image).logits,))
    return _on_photographs(module, ["logits"], (224, 224), 0.5, 0.5)


def _detr() -> tuple[Recipe, Calibration]:
    def detections(model: Any, image: Any) -> Any:
        result = model(image)
        return result.logits, result.pred_boxes

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return _on_photographs(Wrapped(model, detections), ["logits", "boxes"], (320, 416), *_IMAGENET)


def _whisper(folder: Path) -> tuple[Recipe, Calibration]:
    def next_logits(model: Any, ids: Any, states: Any) -> Any:
        # With no mask, the model uses an operator that the older exporter lacks.
        mask = torch.ones_like(ids)
        result = model.model.decoder(ids, mask, encoder_hidden_states=states, use_cache=False)
        return (model.proj_out(result.last_hidden_state[:, -1]),)

    model = transformers.WhisperForConditionalGeneration.from_pretrained(corpus.WHISPER_REPOSITORY)
    example = {"ids": torch.randint(100, 20000, (1, 4)), "states": torch.randn(1, 1500, 384)}
    decoder = Recipe(Wrapped(model, next_logits), example, [{1: "length"}, {}], ["logits"], [])
    (folder / "decoder").mkdir()
    export(decoder, folder / "decoder", dynamo=False, opset=18)

    extractor = transformers.WhisperFeatureExtractor.from_pretrained(corpus.WHISPER_REPOSITORY)

    def features(recordings: Path) -> list[dict[str, Any]]:
        extract = partial(extractor, sampling_rate=samples.SAMPLE_RATE, return_tensors="pt")
        return [{"features": extract(sound).input_features} for sound in samples.recordings(recordings)]

    cases = features(samples.TEST_RECORDINGS)
    encoder = Wrapped(model.model.encoder, lambda model, features: (model(features).last_hidden_state,))
    return Recipe(encoder, cases[0], [{}], ["states"], cases), features(samples.CALIBRATION_RECORDINGS)


def main(folder: Path, name: str) -> None:
    print(f"Exporting {name} to {folder}")
    torch.manual_seed(0)
    with torch.no_grad(), corpus.staged(folder) as draft:
        recipes: dict[str, Callable[[], tuple[Recipe, Calibration]]] = {
            "minilm": partial(_encoder, "sentence-transformers/all-MiniLM-L6-v2"),
            "bert_base": partial(_encoder, "google-bert/bert-base-uncased"),
            "roberta": partial(_encoder, "FacebookAI/roberta-base"),
            "mpnet": partial(_encoder, "sentence-transformers/all-mpnet-base-v2"),
            "whisper": partial(_whisper, draft),
            "resnet50": partial(_classifier, "resnet50.a1_in1k"),
            "mobilenet_v3": partial(_classifier, "mobilenetv3_large_100.ra_in1k"),
            "vit": _vit,
            "detr": _detr,
        }
        recipe, calibration = recipes[name]()
        export(recipe, draft, dynamo=False, opset=18)
        for i, feeds in enumerate(calibration):
            np.savez(draft / f"calibration{i}.npz", **feeds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
