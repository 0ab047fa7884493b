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
from tensorkiln.ort._settings import set_seed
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
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# The release of ONNX Runtime whose interface this follows. Callers compare it to see what they may use.
__version__ = "1.32.0"


def install(fallback: bool = True, precision: str | None = None) -> None:
    """From here on, `import onnxruntime` gives Tensorkiln's sessions, with or without the real package.

    Args:
        fallback: Whether a model that Tensorkiln refuses opens in the real package, with a warning.
        precision: As for `tk.compile`, for every session.
    """
    from tensorkiln.ort import _install  # It imports importlib.metadata, which is slow.

    _install.install(fallback, precision)


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect, since Tensorkiln keeps no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect, since Tensorkiln keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect, since Tensorkiln has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect, since Tensorkiln has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, since Tensorkiln opens a device's libraries when it needs them."""
