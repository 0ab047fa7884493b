"""A model in the real ONNX Runtime, when Tensorkiln refuses it or it is to be optimised into a file."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tensorkiln import _core
from tensorkiln.ort._options import RunOptions, SessionOptions


class RealSession:
    def __init__(
        self, real: ModuleType, source: str | bytes, options: SessionOptions, providers: Any, **kwargs: Any
    ) -> None:
        self._real, theirs = real, real.SessionOptions()
        for field in dataclasses.fields(options):
            value = getattr(options, field.name)
            if not field.name.startswith("_") and value != field.default:
                is_enum = isinstance(field.default, enum.Enum)
                setattr(
                    theirs, field.name, type(getattr(theirs, field.name))(int(value)) if is_enum else value
                )
        # The real session reads these in place.
        self._added = {
            name: real.OrtValue.ortvalue_from_numpy(x) for name, x in options._initializers.items()
        }
        for name, value in self._added.items():
            if name in options._external:
                theirs.add_external_initializers([name], [value])
            else:
                theirs.add_initializer(name, value)
        for name, size in options._dims.items():
            theirs.add_free_dimension_override_by_name(name, size)
        for key, value in options._entries.items():
            theirs.add_session_config_entry(key, value)
        for method, arguments in options._beyond_us:
            getattr(theirs, method)(*arguments)
        self.session = real.InferenceSession(source, theirs, providers, **kwargs)

    def run(
        self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None
    ) -> dict[str, Any]:
        arrays = {name: x.to("cpu").numpy() if isinstance(x, _core.Tensor) else x for name, x in feed.items()}
        results = self.session.run(names, arrays, options and options._mirrored_in(self._real))
        return {
            name: _core.from_numpy(x) if isinstance(x, np.ndarray) and x.dtype != object else x
            for name, x in zip(names, results, strict=True)
        }
