"""Quantises a model with a peer's own tool: `python -m bench.quantise FOLDER SOURCE RECIPE`.

SOURCE is a folder of the corpus. Its calibration<i>.npz fix the ranges, or else its one set of inputs does.
FOLDER gets model.onnx, or from NNCF, which is OpenVINO's quantiser, model.xml and model.bin.
"""

import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx

from bench import corpus
from bench.peers import Array, import_openvino


def _calibration(source: Path) -> list[dict[str, Array]]:
    return list(corpus.numbered(source, "calibration")) or [corpus.Model.from_folder(source).inputs]


def _static(source: Path, folder: Path, form: str) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType, quant_pre_process, quantize_static

    path = folder / "model.onnx"
    quant_pre_process(source / "model.onnx", path, skip_symbolic_shape=True)
    reader = SimpleNamespace(get_next=partial(next, iter(_calibration(source)), None))
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    quantize_static(path, path, reader, QuantFormat[form], per_channel=True, **types)


def _dynamic(source: Path, folder: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(source / "model.onnx")
    model.graph.ClearField("value_info")  # It would contradict the weights that the quantiser transposes.
    products = ["MatMul", "Gemm"]
    quantize_dynamic(model, folder / "model.onnx", products, per_channel=True, weight_type=QuantType.QInt8)


def _int4(source: Path, folder: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source / "model.onnx")
    # At accuracy level 4, activations may be rounded to eight bits.
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    quantiser.model.save_model_to_file(str(folder / "model.onnx"))


def _nncf(source: Path, folder: Path, is_transformer: bool) -> None:
    openvino = import_openvino()
    import nncf

    model, calibration = openvino.Core().read_model(source / "model.onnx"), _calibration(source)
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    quantised = nncf.quantize(model, nncf.Dataset(calibration), subset_size=len(calibration), model_type=kind)
    openvino.save_model(quantised, folder / "model.xml", compress_to_fp16=False)


_RECIPES: dict[str, Callable[[Path, Path], None]] = {
    "qdq": partial(_static, form="QDQ"),
    "qoperator": partial(_static, form="QOperator"),
    "dynamic": _dynamic,
    "int4": _int4,
    "nncf": partial(_nncf, is_transformer=False),
    "nncf_transformer": partial(_nncf, is_transformer=True),
}


def main(folder: Path, source: Path, recipe: str) -> None:
    print(f"Quantising {source.name} to {folder}")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    logging.disable(logging.WARNING)
    with corpus.staged(folder) as draft:
        _RECIPES[recipe](source, draft)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
