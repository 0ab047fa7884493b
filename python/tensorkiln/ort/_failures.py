"""Tensorkiln's errors, as ONNX Runtime's exceptions too."""

import functools
import sys
from typing import Any

from tensorkiln import _errors
from tensorkiln.ort.capi import onnxruntime_pybind11_state

_THEIRS = "onnxruntime.capi.onnxruntime_pybind11_state"


def as_theirs(error: _errors.Error, is_loading: bool) -> _errors.Error:
    match error:
        case _errors.FileNotFoundError():
            name = "NoSuchFile"
        case _errors.NotImplementedError():
            name = "NotImplemented"
        case _errors.ValueError() if is_loading and "ONNX model" in str(error):
            name = "InvalidProtobuf"
        case _errors.ValueError() | _errors.TypeError() | _errors.IndexError() | _errors.OverflowError():
            name = "InvalidGraph" if is_loading else "InvalidArgument"
        case _:
            name = "Fail"
    return _make(name, type(error), *error.args)


def _make(name: str, kind: type[_errors.Error], *args: Any) -> _errors.Error:
    # A caller who has imported the real package's class catches that one.
    theirs = getattr(sys.modules.get(_THEIRS), name, None)
    return _class_for(name, kind, theirs)(*args)  # type: ignore[arg-type]


@functools.cache
def _class_for(name: str, kind: type[_errors.Error], theirs: type | None) -> type[_errors.Error]:
    ours = getattr(onnxruntime_pybind11_state, name)
    bases = (ours, kind) if theirs in (None, ours) else (ours, kind, theirs)
    members = {"__module__": ours.__module__, "__reduce__": lambda self: (_make, (name, kind, *self.args))}
    return type(name, bases, members)
