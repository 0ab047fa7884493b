"""Where ONNX Runtime defines its sessions and values."""

from tensorkiln.ort._session import InferenceSession
from tensorkiln.ort._values import IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
