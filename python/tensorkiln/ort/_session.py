"""`InferenceSession`."""

import os
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorkiln import _core, _errors, _submit
from tensorkiln._compile import path_or_bytes as _path_or_bytes
from tensorkiln.ort import _metadata, _providers
from tensorkiln.ort._failures import as_theirs
from tensorkiln.ort._metadata import ModelMetadata, NodeArg
from tensorkiln.ort._options import RunOptions, SessionOptions
from tensorkiln.ort._profiler import Profiler
from tensorkiln.ort._providers import ProviderOptions, Providers
from tensorkiln.ort._real import RealSession
from tensorkiln.ort._settings import settings
from tensorkiln.ort._values import IOBinding, OrtValue, as_numpy

_SHRINKAGE = "memory.enable_memory_arena_shrinkage"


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
        source = _path_or_bytes(path_or_bytes, "InferenceSession")
        self._source = source
        # Other packages read these.
        self._model_path: str | None = source if isinstance(source, str) else None
        self._model_bytes: bytes | None = None if isinstance(source, str) else source
        self._sess_options = options = (sess_options or SessionOptions())._snapshot()
        self._may_fall_back = bool(int(kwargs.pop("enable_fallback", 1)))
        self._real: RealSession | None = None
        for name in sorted(kwargs.keys() - {"disabled_optimizers"}):
            warnings.warn(f"InferenceSession ignores the argument {name!r}", stacklevel=2)
        self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        start = time.perf_counter()
        if options.optimized_model_filepath:
            self._write_model(kwargs.get("disabled_optimizers"))
        self.set_providers(providers, provider_options)
        if self._profiler:
            self._profiler.add("session_initialization", start)
            self._write_profile = weakref.finalize(self, self._profiler.write)

    def __getstate__(self) -> dict[str, Any]:
        if self._real:
            raise _errors.TypeError("this session runs in ONNX Runtime, whose sessions cannot be pickled")
        return vars(self) | {"_profiler": None, "_write_profile": None}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Compiles the model for the first of them that is available."""
        self._providers = _providers.choose(providers, provider_options)
        try:
            for method, _ in self._sess_options._beyond_us:
                raise _errors.NotImplementedError(f"SessionOptions.{method} is not supported")
            self._open()
        except _errors.Error as error:
            if not self._fall_back(error):
                raise as_theirs(error, is_loading=True) from None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. A tensor is an array, a sequence a list and a map a dict.

        An input may also be an `OrtValue`, and a tensor nested lists.
        """
        results = self._run(output_names, input_feed, run_options)
        return [x.numpy() if self._on_cpu and type(x) is _core.Tensor else as_numpy(x) for x in results]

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
                results.append(OrtValue(tensor.to(place) if isinstance(tensor, _core.Tensor) else tensor))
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
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._providers

    def enable_fallback(self) -> None:
        self._may_fall_back = True

    def disable_fallback(self) -> None:
        self._may_fall_back = False

    def end_profiling(self) -> str:
        """Writes the profile and gives its path, which is empty unless `enable_profiling` was set."""
        if self._real:
            return str(self._real.session.end_profiling())
        profiler, self._profiler = self._profiler, None
        return (self._write_profile() or "") if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.start_time_ns if self._profiler else 0

    def _open(self) -> None:
        signature = _core._onnx_signature(os.fsencode(self._source), isinstance(self._source, str))
        # A .kiln file has no signature, and only its program can say what its ports are.
        inputs, defaults, outputs, header = signature or ([], [], [], {})
        names = _metadata.size_names(inputs + defaults)
        dims = {
            name: size for name, size in self._sess_options._dims.items() if name in names or not signature
        }
        self.program, self._providers = self._compile(self._providers, dims)
        if not signature:
            inputs, outputs = _core._declared_ports(self.program)

        def overridden(port: _metadata.Declared) -> NodeArg:
            arg = _metadata.describe(port, None, names)
            return NodeArg(
                arg.name, arg.type, [dims.get(s, s) if isinstance(s, str) else s for s in arg.shape]
            )

        self._inputs, self._defaults = list(map(overridden, inputs)), list(map(overridden, defaults))
        inferred = self.program.outputs
        self._outputs = [_metadata.describe(port, inferred.get(port[0]), names) for port in outputs]
        self._output_names = [port.name for port in self._outputs]
        self._dtypes = {name: t.dtype for name, t, _ in inputs + defaults if isinstance(t, _core.DType)}
        self._metadata = ModelMetadata(self.program.metadata, **header)
        self._updates = _core._updates(self.program)
        self._real = None

    def _compile(
        self, providers: dict[str, dict[str, str]], dims: Mapping[str, int]
    ) -> tuple[_core.Program, dict[str, dict[str, str]]]:
        name, options = next(iter(providers.items()))
        try:
            program = _core._compile(
                os.fsencode(self._source),
                is_path=isinstance(self._source, str),
                progress=None,
                initializers=self._sess_options._initializers,
                seed=settings.seed,
                device=_providers.device_of(name, options),
                threads=max(self._sess_options.intra_op_num_threads, 0),
                dims=dims,
                precision=settings.precision,
            )
        except (NotImplementedError, ValueError) as error:
            if name == _providers.CPU or not self._may_fall_back:
                raise
            warnings.warn(f"the model runs on the CPU, since {name} failed: {error}", stacklevel=5)
            return self._compile({_providers.CPU: {}}, dims)
        self._on_cpu = name == _providers.CPU
        return program, providers

    def _fall_back(self, error: _errors.Error) -> bool:
        """Opens the model in the real package, if that is allowed and it takes the model."""
        if not (settings.real and settings.falls_back) or isinstance(error, OSError | MemoryError):
            return False
        try:
            real = RealSession(
                settings.real(), self._source, self._sess_options, list(self._providers.items())
            )
        except Exception:  # Its exceptions share no other base.
            return False
        warnings.warn(f"the model runs in ONNX Runtime, since Tensorkiln refuses it: {error}", stacklevel=4)
        session = real.session
        self._inputs, self._outputs = session.get_inputs(), session.get_outputs()
        self._defaults, self._metadata = session.get_overridable_initializers(), session.get_modelmeta()
        self._output_names, self._dtypes, self._updates = [port.name for port in self._outputs], {}, {}
        self._real, self._profiler, self._on_cpu = real, None, True
        return True

    def _write_model(self, disabled_optimizers: Any) -> None:
        """The real package's tools ask a session for the model as it optimises it."""
        if settings.real:
            RealSession(
                settings.real(),
                self._source,
                self._sess_options,
                [_providers.CPU],
                disabled_optimizers=disabled_optimizers,
            )
        else:
            warnings.warn(
                "optimized_model_filepath writes no file; call session.program.save(path)", stacklevel=3
            )

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, _core.Tensor] | None = None,
    ) -> list[Any]:
        if isinstance(names, str):
            raise _errors.TypeError(f"output_names: expected a list of names, got the str {names!r}")
        if options is not None and not isinstance(options, RunOptions):
            raise _errors.TypeError(f"run_options: expected a RunOptions, got {type(options).__name__}")
        try:
            inputs = {
                name: value if type(value) is np.ndarray else self._convert(name, value)
                for name, value in feed.items()
                if value is not None
            }
            if self._real:
                results = self._real.run(list(names or self._output_names), inputs, options)
            elif options is None and self._profiler is None and self._sess_options.enable_cpu_mem_arena:
                results = self.program.run(inputs, out)
            else:
                results = self._run_with_options(inputs, out, options or RunOptions())
            return [results[name] for name in names or self._output_names]
        except KeyError as error:
            message = f"there is no output {error}; the outputs are {self._output_names}"
            raise as_theirs(_errors.ValueError(message), is_loading=False) from None
        except _errors.Error as error:
            # What a model needs may show only when a run gives its structure.
            if (
                isinstance(error, NotImplementedError)
                and not out
                and not self._real
                and self._fall_back(error)
            ):
                return self._run(names, feed, options)
            raise as_theirs(error, is_loading=False) from None

    def _run_with_options(
        self, inputs: Mapping[str, Any], out: Mapping[str, _core.Tensor] | None, options: RunOptions
    ) -> dict[str, Any]:
        try:
            if (profiler := self._profiler) is None:
                return self.program.run(inputs, out, options._token)
            start = time.perf_counter()
            results, kernels = _core._run_with_profile(self.program, inputs, out, options._token)
            profiler.add("model_run", start, kernels, next(iter(self._providers)))
            return results
        except _errors.CancelledError:
            raise _errors.CancelledError(
                "the run was ended, since its options have the terminate flag set"
            ) from None
        finally:
            if options._entries.get(_SHRINKAGE) or not self._sess_options.enable_cpu_mem_arena:
                self.program.release_memory()

    def _convert(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value._value
        if not isinstance(value, list | tuple | int | float) or name not in self._dtypes:
            return value
        try:
            return np.array(value, self._dtypes[name])
        except (ValueError, TypeError, OverflowError) as error:
            raise _errors.like(error, f"input {name!r}: {error}") from error
