"""The options of sessions and runs. Those that only tune ONNX Runtime's own machinery have no effect."""

import copy
import dataclasses
import enum
import re
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from tensorkiln import _core, _errors
from tensorkiln.ort._settings import settings

# The configuration entries and providers' options that only concern threads, memory, logs or exact rewrites.
_TUNING = re.compile(
    r"spin|thread|dynamic_block_base|allocator|arena|mem_pattern|prepack|\.log_|use_ort_model_bytes"
    r"|disable_specified_optimizers|graph_optimization|disable_aot_function_inlining"
    r"|device_id|cudnn_conv|do_copy_in_default_stream"
)


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """`intra_op_num_threads` is `tk.compile`'s `threads`, and the overrides of dimensions are its `dims`."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _dims: dict[str, int] = dataclasses.field(default_factory=dict, init=False)
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)
    _initializers: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)
    _external: set[str] = dataclasses.field(default_factory=set, init=False)
    _beyond_us: list[tuple[str, tuple[Any, ...]]] = dataclasses.field(default_factory=list, init=False)
    """Calls that only the real package can follow."""

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return _get_entry(self._entries, key)

    def add_initializer(self, name: str, value: Any, /) -> None:
        """Takes the place of the model's own of that name."""
        if name in self._initializers:
            raise _errors.ValueError(f"the initializer {name!r} has been added already")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any], /) -> None:
        if len(names) != len(values):
            raise _errors.ValueError(f"there are {len(names)} names and {len(values)} initializers")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
        self._external.update(names)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        advice = "use add_free_dimension_override_by_name"
        self._leave_to_fallback("add_free_dimension_override_by_denotation", advice, denotation, size)

    def register_custom_ops_library(self, path: str, /) -> None:
        advice = "define the operators with tk.custom_op or tk.load_extension"
        self._leave_to_fallback("register_custom_ops_library", advice, path)

    def _leave_to_fallback(self, method: str, advice: str, *arguments: Any) -> None:
        if not (settings.real and settings.falls_back):
            raise _errors.NotImplementedError(f"SessionOptions.{method} is not supported; {advice}")
        self._beyond_us.append((method, arguments))

    def _snapshot(self) -> "SessionOptions":
        """A copy that shares the added initializers' memory."""
        return copy.deepcopy(self, {id(array): array for array in self._initializers.values()})


class RunOptions:
    """Setting `terminate` ends every run that has these options, and refuses new ones until it is cleared."""

    __slots__ = (
        "_entries",
        "_mirror",
        "_token",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(
        self,
        *,
        terminate: bool = False,
        only_execute_path_to_fetches: bool = False,
        log_severity_level: int = -1,
        log_verbosity_level: int = 0,
        logid: str = "",
    ) -> None:
        self._token = _core.CancelToken()
        self._entries: dict[str, str] = {}
        self._mirror: Any = None
        self.terminate, self.only_execute_path_to_fetches = terminate, only_execute_path_to_fetches
        self.log_severity_level, self.log_verbosity_level = log_severity_level, log_verbosity_level
        self.logid = logid

    @property
    def terminate(self) -> bool:
        return self._token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self._token.cancel()
        elif self._token.cancelled:
            self._token = _core.CancelToken()
        if self._mirror is not None:
            self._mirror.terminate = bool(value)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        _add_entry(self._entries, key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return _get_entry(self._entries, key)

    def _mirrored_in(self, real: ModuleType) -> Any:
        """The real package's options, which follow `terminate`."""
        self._mirror = self._mirror or real.RunOptions()
        self._mirror.terminate = self.terminate
        return self._mirror

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("terminate", "_entries", *self.__slots__[3:])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        RunOptions.__init__(self)
        for name, value in state.items():
            setattr(self, name, value)


def warn_unless_tuning(kind: str, key: str, stacklevel: int) -> None:
    if not _TUNING.search(key):
        warnings.warn(f"Tensorkiln ignores the {kind} {key!r}", stacklevel=stacklevel + 1)


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    warn_unless_tuning("configuration entry", key, stacklevel=3)
    entries[key] = value


def _get_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _errors.RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]
