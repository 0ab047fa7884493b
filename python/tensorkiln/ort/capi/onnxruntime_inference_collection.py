"""Where ONNX Runtime defines its sessions and values."""

from typing import Any

from tensorkiln.ort._session import InferenceSession
from tensorkiln.ort._settings import settings
from tensorkiln.ort._values import IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]


def __getattr__(name: str) -> Any:
    """The real package's helpers, if it is there."""
    if settings.real and not name.startswith("_"):
        return getattr(settings.real(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
