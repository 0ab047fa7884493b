"""The options of sessions and runs. Those that only tune ONNX Runtime's own machinery have no effect."""

import dataclasses
import enum
import re
import warnings
from typing import NoReturn

from tensorkiln import _errors

# The configuration entries that are about threads, memory, logs or which exact rewrites run.
_TUNING = re.compile(
    r"spin|thread|dynamic_block_base|allocator|arena|mem_pattern|prepack|\.log_|use_ort_model_bytes"
    r"|disable_specified_optimizers|graph_optimization|disable_aot_function_inlining"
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

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return _get_entry(self._entries, key)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> NoReturn:
        _refuse("add_free_dimension_override_by_denotation", "use add_free_dimension_override_by_name")

    def add_initializer(self, name: str, value: object, /) -> NoReturn:
        _refuse("add_initializer", "replace the constant in a tk.Graph")

    def add_external_initializers(self, names: object, values: object, /) -> NoReturn:
        _refuse("add_external_initializers", "keep the weights in files beside the model")

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        _refuse("register_custom_ops_library", "define the operators with tk.custom_op or tk.load_extension")


@dataclasses.dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    """`terminate` refuses runs that have not begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        _add_entry(self._entries, key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return _get_entry(self._entries, key)


def warn_of_unwritten_files(options: SessionOptions) -> None:
    if options.enable_profiling:
        warnings.warn("enable_profiling writes no file; call session.program.profile(inputs)", stacklevel=3)
    if options.optimized_model_filepath:
        warnings.warn(
            "optimized_model_filepath writes no file; call session.program.save(path)", stacklevel=3
        )


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    if not _TUNING.search(key):
        warnings.warn(f"Tensorkiln ignores the configuration entry {key!r}", stacklevel=3)
    entries[key] = value


def _get_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _errors.RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]


def _refuse(method: str, advice: str) -> NoReturn:
    raise _errors.NotImplementedError(f"SessionOptions.{method} is not supported; {advice}")
