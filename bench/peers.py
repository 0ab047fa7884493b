"""Each runtime behind one interface, in float32 and otherwise at its own defaults.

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
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_tensorkiln(
    path: Path, threads: int, cache: bool = False, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Runner:
    import tensorkiln as tk

    if path.suffix == ".kiln":
        program = tk.load(path, threads=threads, cache=cache)
    else:
        program = tk.compile(path, threads=threads, cache=cache, shapes=shapes)
    first = next(iter(program.outputs))
    return lambda inputs: program.run(inputs)[first].numpy()


def load_onnxruntime(path: Path, threads: int) -> Runner:
    session = onnxruntime_session(path, threads)
    return lambda inputs: session.run(None, inputs)[0]


def load_openvino(path: Path, threads: int) -> Runner:
    # Its model converter, which is not needed, reports usage over the network when it is imported.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


# By the name of the Python distribution.
PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}
