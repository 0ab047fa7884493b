"""ONNX Runtime, running a model node by node as its file has it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorkiln import _core, _errors
from tensorkiln._cli.tensor_files import Array, as_array

_TYPES_IN_NUMPY = re.compile(r"tensor\((bool|u?int(8|16|32|64)|float16|float|double)\)")


class Reference:
    def __init__(self, path: Path) -> None:
        file = _core._ModelFile(os.fsencode(path), shapes={})
        if file.is_kiln():
            raise _errors.ValueError(
                f"ONNX Runtime cannot read '{path}'; name the ONNX file that it came from with --reference"
            )
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
        except ImportError as error:
            raise _errors.ImportError(
                f"comparing needs ONNX Runtime (pip install onnxruntime): {error}"
            ) from error
        self._onnxruntime, self._path = onnxruntime, path
        self.files = file.files()
        self.version: str = onnxruntime.__version__

    def outputs(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        with self._session(self._path) as session:
            return dict(zip(names, map(as_array, session.run(names, inputs)), strict=True))

    def every_value(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The results of the main graph's nodes, where they are arrays that NumPy can hold."""
        with self._session(_core._expose_onnx_values(os.fsencode(self._path))) as session:
            names = [port.name for port in session.get_outputs() if _TYPES_IN_NUMPY.fullmatch(port.type)]
            return dict(zip(names, session.run(names, inputs), strict=True))

    @contextmanager
    def _session(self, model: Path | bytes) -> Iterator[Any]:
        options = self._onnxruntime.SessionOptions()
        options.graph_optimization_level = self._onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = _core.get_num_threads()
        options.log_severity_level = 4
        folder = str(self._path.absolute().parent)
        try:
            if isinstance(model, bytes):
                options.add_session_config_entry(
                    "session.model_external_initializers_file_folder_path", folder
                )
            providers = ["CPUExecutionProvider"]
            yield self._onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=0)
        except Exception as error:  # Its errors have no other base in common.
            raise _errors.RuntimeError(f"ONNX Runtime cannot run '{self._path}': {error}") from error
