"""Conversions between the names of ports' types, and NumPy's and PyTorch's dtypes."""

import importlib
from typing import Any

from tensorkiln import _core
from tensorkiln.ort._metadata import dtype_named
from tensorkiln.ort._session import InferenceSession


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_named(ort_type).dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), dtype_named(ort_type).name)

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), _core.empty(0, numpy_type).dtype.name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return _core.empty(0, str(torch_type).removeprefix("torch.")).dtype.dtype.type

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        ports = [*ort_session.get_inputs(), *ort_session.get_outputs()]
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}
