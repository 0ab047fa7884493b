"""ONNX Runtime's Python interface, on Tensorkiln: `import tensorkiln.ort as ort`."""

from tensorkiln.ort._metadata import ModelMetadata, NodeArg
from tensorkiln.ort._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tensorkiln.ort._providers import get_all_providers, get_available_providers, get_device
from tensorkiln.ort._session import InferenceSession
from tensorkiln.ort._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release of ONNX Runtime whose interface this follows. Callers compare it to see what they may use.
__version__ = "1.32.0"


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect, since Tensorkiln keeps no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect, since Tensorkiln keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect, since Tensorkiln has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, since Tensorkiln opens a device's libraries when it needs them."""
