"""ONNX's standard backend interface, `onnx.backend.base`. The module itself serves as the backend.

Unlike the rest of Tensorkiln, it needs the `onnx` package.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.backend import base

import tensorkiln as tk
from tensorkiln import _errors
from tensorkiln.ort._values import as_numpy

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Model: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]


class BackendRep(base.BackendRep):
    """A compiled model. `program` is its `tk.Program`."""

    def __init__(
        self, program: tk.Program, graph: onnx.GraphProto, outputs: Sequence[str] | None = None
    ) -> None:
        self.program = program
        defaults = {tensor.name for tensor in graph.initializer}
        self._inputs = [port.name for port in graph.input]
        needed = {name if name in self._inputs else name.rpartition("#")[0] for name in program.inputs}
        self._required = [name for name in self._inputs if name in needed - defaults]
        self._sequences = {port.name for port in graph.input if port.type.HasField("sequence_type")}
        # A graph may list an output twice, and a program does not.
        self._outputs = outputs or [port.name for port in graph.output]
        self._result = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any = (), **kwargs: Any) -> tuple[Any, ...]:
        """The outputs as NumPy arrays, which can be had by position or by name.

        `inputs` is a mapping by name, one array, or a list: of all the inputs, or of those with no default.
        """
        names = self._required if len(_listed(inputs)) <= len(self._required) else self._inputs
        results = self.program.run(_by_name(names, inputs, self._sequences))
        return self._result(*(as_numpy(results[name]) for name in self._outputs))


class Backend(base.Backend):
    """Keyword arguments go to `tk.compile`, but for the tolerances that ONNX's test runner passes along."""

    @classmethod
    def prepare(cls, model: _Model, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if isinstance(model, str | os.PathLike) and Path(model).suffix == ".kiln":
            raise _errors.ValueError(f"'{os.fspath(model)}' is named as a .kiln file; expected an ONNX model")
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(
            tk.compile(model, device=device, **options), _graph_of(model), options.get("outputs")
        )

    @classmethod
    def run_model(cls, model: _Model, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node, as of `opset_version` or else the newest. Its outputs' types are inferred."""
        values = _by_name([name for name in node.input if name], inputs)
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_port(name, np.asarray(value)) for name, value in values.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        known = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        newest = known.get("" if node.domain == "ai.onnx" else node.domain, 1)
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=[opset]), values, device, **kwargs)

    @classmethod
    def is_compatible(cls, model: _Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model compiles for that device."""
        try:
            cls.prepare(model, device, **kwargs)
        except tk.Error:
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            tk.Device(device)
        except ValueError:
            return False
        return True


def _graph_of(model: _Model) -> onnx.GraphProto:
    if isinstance(model, onnx.ModelProto):
        return model.graph
    if isinstance(model, bytes):
        return onnx.load_model_from_string(model).graph
    return onnx.load(model, load_external_data=False).graph


def _listed(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, list | tuple) else [inputs]


def _by_name(names: Sequence[str], inputs: Any, sequences: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        values = _listed(inputs)
        if len(values) != len(names):
            raise _errors.ValueError(f"got {len(values)} inputs, expected {len(names)}: {', '.join(names)}")
        inputs = dict(zip(names, values, strict=True))
    return {
        name: list(map(_from_onnx, value)) if name in sequences else _from_onnx(value)
        for name, value in inputs.items()
    }


def _from_onnx(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if np.isscalar(value) or isinstance(value, list) else value


def _port(name: str, array: Any) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(
        name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
