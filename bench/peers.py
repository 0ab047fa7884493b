"""Each runtime behind one interface, in the file's own types and otherwise at its own defaults.

Each is imported when it is first used, so that a process pays only for the one that it runs.
"""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy.typing as npt

US = "tensorkiln"
Array = npt.NDArray[Any]
Inputs = Mapping[str, Array]
Runner = Callable[[Inputs], Array]
"""Returns the model's first output."""


def onnxruntime_session(model: Path | bytes, threads: int = 0, optimize: bool = True) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def import_openvino() -> Any:
    # These report usage over the network when they are imported, and nothing here needs them.
    for module in "openvino.tools.ovc", "openvino_telemetry":
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    import openvino

    return openvino


def openvino_request(path: Path, threads: int) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    return import_openvino().Core().compile_model(path, "CPU", settings).create_infer_request()


def runner_of(program: Any) -> Runner:
    first = next(iter(program.outputs))
    return lambda inputs: program.run(inputs)[first].numpy()


def load_tensorkiln(
    path: Path, threads: int, cache: bool = False, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Runner:
    import tensorkiln as tk

    if path.suffix == ".kiln":
        program = tk.load(path, threads=threads, cache=cache)
    else:
        program = tk.compile(path, threads=threads, cache=cache, shapes=shapes)
    return runner_of(program)


def load_onnxruntime(path: Path, threads: int) -> Runner:
    session = onnxruntime_session(path, threads)
    return lambda inputs: session.run(None, inputs)[0]


def load_openvino(path: Path, threads: int) -> Runner:
    request = openvino_request(path, threads)
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


# By the name of the Python distribution.
PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}
