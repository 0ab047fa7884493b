"""ONNX Runtime's exceptions. A session's errors derive from one of these and one of Tensorkiln's."""

from tensorkiln._errors import Error
from tensorkiln.ort._metadata import ModelMetadata, NodeArg
from tensorkiln.ort._options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
]


class EngineError(Error): ...


class EPFail(Error): ...


class Fail(Error): ...


class InvalidArgument(Error): ...


class InvalidGraph(Error): ...


class InvalidProtobuf(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NoSuchFile(Error): ...


class NotFound(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...
