"""`InferenceSession`."""

import copy
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorkiln import _core, _errors, _submit
from tensorkiln._compile import compile
from tensorkiln._compile import path_or_bytes as _path_or_bytes
from tensorkiln.ort import _metadata, _providers
from tensorkiln.ort._metadata import ModelMetadata, NodeArg
from tensorkiln.ort._options import RunOptions, SessionOptions, warn_of_unwritten_files
from tensorkiln.ort._providers import ProviderOptions, Providers
from tensorkiln.ort._values import IOBinding, OrtValue


def _is_same_memory(output: OrtValue | str, given: object) -> bool:
    if not isinstance(output, OrtValue) or not isinstance(given, OrtValue | np.ndarray):
        return False
    if output.device_name() != "cpu" or (isinstance(given, OrtValue) and given.device_name() != "cpu"):
        return False
    ours, theirs = (np.asarray(value).__array_interface__ for value in (output, given))
    return all(ours[key] == theirs[key] for key in ("data", "shape", "strides"))


class InferenceSession:
    """A compiled model, which many threads may run at once. `program` is its `tk.Program`."""

    program: _core.Program

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            kind = f"{type(sess_options).__module__}.{type(sess_options).__name__}"
            raise _errors.TypeError(f"sess_options: expected tensorkiln.ort.SessionOptions, got {kind}")
        self._source = _path_or_bytes(path_or_bytes, "InferenceSession")
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._may_fall_back = bool(int(kwargs.pop("enable_fallback", 1)))
        warn_of_unwritten_files(self._options)
        for name in sorted(kwargs.keys() - {"disabled_optimizers"}):
            warnings.warn(f"InferenceSession ignores the argument {name!r}", stacklevel=2)
        self.set_providers(providers, provider_options)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Compiles the model for the first of them that is available."""
        chosen = _providers.choose(providers, provider_options)
        signature = _core._onnx_signature(os.fsencode(self._source), isinstance(self._source, str))
        # A .kiln file has no signature, and only its program can say what its ports are.
        inputs, defaults, outputs, header = signature or ([], [], [], {})
        names = _metadata.size_names(inputs + defaults)
        dims = {name: size for name, size in self._options._dims.items() if name in names or not signature}
        self.program, self._providers = self._compile(chosen, dims)
        if not signature:
            inputs = _metadata.declared_by(self.program.inputs.values())
            outputs = _metadata.declared_by(self.program.outputs.values())

        def overridden(port: _metadata.Declared) -> NodeArg:
            arg = _metadata.describe(port, None, names)
            return NodeArg(
                arg.name, arg.type, [dims.get(s, s) if isinstance(s, str) else s for s in arg.shape]
            )

        self._inputs, self._defaults = list(map(overridden, inputs)), list(map(overridden, defaults))
        inferred = self.program.outputs
        self._outputs = [_metadata.describe(port, inferred[port[0]], names) for port in outputs]
        self._output_names = [port.name for port in self._outputs]
        self._dtypes = {name: dtype.dtype for name, dtype, _ in inputs + defaults}
        self._metadata = ModelMetadata(self.program.metadata, **header)
        self._updates = _core._updates(self.program)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[npt.NDArray[Any]]:
        """The named outputs, or all of them. An input is an array, an `OrtValue` or nested lists."""
        tensors = self._run(output_names, input_feed, run_options)
        if not self._on_cpu:
            tensors = [tensor.to("cpu") for tensor in tensors]
        return [tensor.numpy() for tensor in tensors]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[npt.NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(results, user_data, error_message)`."""
        feed = dict(input_feed)
        future = _submit.submit(lambda: self.run(output_names, feed, run_options))
        future.add_done_callback(
            lambda done: callback(
                [] if done.exception() else done.result(), user_data, str(done.exception() or "")
            )
        )

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(tensor) for tensor in self._run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        places = iobinding._outputs
        if not places:
            raise _errors.ValueError("run_with_iobinding: no output is bound")
        # A program writes over an input only to update a cache. Other state that is bound so is copied.
        in_place = {
            name: place._tensor
            for name, place in places.items()
            if isinstance(place, OrtValue)
            and name in self._updates
            and _is_same_memory(place, iobinding._inputs.get(self._updates[name]))
        }
        tensors = self._run(list(places), iobinding._inputs, run_options, in_place)
        results = []
        for (name, place), tensor in zip(places.items(), tensors, strict=True):
            if isinstance(place, str):
                results.append(OrtValue(tensor.to(place)))
                continue
            if (tensor.dtype, tensor.shape) != (place._tensor.dtype, place._tensor.shape):
                raise _errors.ValueError(f"output {name!r} is {tensor.desc}, its buffer {place._tensor.desc}")
            if name not in in_place:
                place._tensor[...] = tensor
            results.append(place)
        iobinding._results = results

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._providers

    def enable_fallback(self) -> None:
        self._may_fall_back = True

    def disable_fallback(self) -> None:
        self._may_fall_back = False

    def end_profiling(self) -> str:
        """The name of the profile, which is empty because none is written."""
        return ""

    def _compile(
        self, providers: dict[str, dict[str, str]], dims: Mapping[str, int]
    ) -> tuple[_core.Program, dict[str, dict[str, str]]]:
        name, options = next(iter(providers.items()))
        device, threads = _providers.device_of(name, options), max(self._options.intra_op_num_threads, 0)
        try:
            program = compile(self._source, device=device, threads=threads, dims=dims)
        except (NotImplementedError, ValueError) as error:
            if name == _providers.CPU or not self._may_fall_back:
                raise
            warnings.warn(f"the model runs on the CPU, since {name} failed: {error}", stacklevel=4)
            return self._compile({_providers.CPU: {}}, dims)
        self._on_cpu = name == _providers.CPU
        return program, providers

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, _core.Tensor] | None = None,
    ) -> list[_core.Tensor]:
        if isinstance(names, str):
            raise _errors.TypeError(f"output_names: expected a list of names, got the str {names!r}")
        if options is not None and options.terminate:
            raise _errors.RuntimeError("the run was not started, since its options have terminate set")
        results = self.program.run(
            {
                name: value if type(value) is np.ndarray else self._convert(name, value)
                for name, value in feed.items()
                if value is not None
            },
            out,
        )
        try:
            return [results[name] for name in names or self._output_names]
        except KeyError as error:
            raise _errors.ValueError(f"there is no output {error}; the outputs are {list(results)}") from None

    def _convert(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value._tensor
        if not isinstance(value, list | tuple | int | float):
            return value
        try:
            return np.array(value, self._dtypes.get(name))
        except (ValueError, TypeError, OverflowError) as error:
            raise _errors.like(error, f"input {name!r}: {error}") from error
