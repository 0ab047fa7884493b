"""Execution providers, as Tensorkiln's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorkiln import _core, _errors
from tensorkiln.ort._options import warn_unless_tuning

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None

CPU = "CPUExecutionProvider"
_DEVICE_TYPES = {"CUDAExecutionProvider": "cuda", CPU: "cpu"}


def get_all_providers() -> list[str]:
    return list(_DEVICE_TYPES)


def get_available_providers() -> list[str]:
    return [name for name in _DEVICE_TYPES if _is_available(name)]


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def choose(providers: Providers, options: ProviderOptions) -> dict[str, dict[str, str]]:
    """The available ones with their options, in order. As in ONNX Runtime, the CPU is always among them."""
    entries: Sequence[Any] = [providers] if isinstance(providers, str) else providers or []
    if entries and options:
        if len(entries) != len(options):
            raise _errors.ValueError(
                f"there are {len(entries)} providers and {len(options)} provider_options"
            )
        entries = list(zip(entries, options, strict=True))
    chosen: dict[str, dict[str, str]] = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as settings) if _is_available(name):
                for key in settings:
                    warn_unless_tuning(f"{name} option", str(key), stacklevel=4)
                chosen.setdefault(name, {str(key): str(value) for key, value in settings.items()})
            case (str(name), Mapping()):
                available = ", ".join(get_available_providers())
                warnings.warn(f"the provider {name!r} is not available; these are: {available}", stacklevel=4)
            case _:
                raise _errors.ValueError(f"a provider is a name, or a name and a dict; got {entry!r}")
    return chosen | {CPU: {}}


def device_of(name: str, options: Mapping[str, str]) -> str:
    return "cpu" if name == CPU else f"{_DEVICE_TYPES[name]}:{options.get('device_id', 0)}"


def _is_available(name: str) -> bool:
    try:
        _core.Device(_DEVICE_TYPES[name])
    except (KeyError, ValueError):
        return False
    return True
