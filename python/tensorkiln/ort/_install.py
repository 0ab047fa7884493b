"""Making `import onnxruntime` give `tensorkiln.ort`."""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorkiln.ort
from tensorkiln import _errors
from tensorkiln.ort._settings import settings

_NAME = "onnxruntime"
_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"


class _Distribution(importlib.metadata.Distribution):
    """Packages look for this before they import."""

    def read_text(self, filename: str) -> str | None:
        texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {tensorkiln.ort.__version__}\n",
            "top_level.txt": f"{_NAME}\n",
        }
        return texts.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(tensorkiln.ort.__file__).parent / path


class _Finder:
    """Gives our modules for the submodules of `onnxruntime`: all that we have, or beside the real package
    only that of its sessions."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        if not name.startswith(f"{_NAME}.") or (settings.real and name != _SESSIONS):
            return None
        ours = importlib.util.find_spec(_our_name(name))
        if ours is None:
            return None
        is_package = bool(ours.submodule_search_locations)
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))

    def find_distributions(self, context: Any) -> Iterator[_Distribution]:
        if not settings.real and context.name in (None, _NAME):
            yield _Distribution()


def _our_name(name: str) -> str:
    return tensorkiln.ort.__name__ + name.removeprefix(_NAME)


@functools.cache
def _load_real(folder: str) -> ModuleType:
    """The real package's sessions and options, without importing the package over ours."""
    spec = importlib.util.spec_from_file_location(
        _SESSIONS, Path(folder, "capi", "onnxruntime_inference_collection.py")
    )
    assert spec is not None and spec.loader is not None
    sessions, real = importlib.util.module_from_spec(spec), ModuleType(_NAME)
    spec.loader.exec_module(sessions)
    for source in importlib.import_module(f"{_NAME}.capi._pybind_state"), sessions:
        vars(real).update({name: value for name, value in vars(source).items() if not name.startswith("_")})
    return real


def _look_up(name: str) -> Any:
    if name == "capi":
        return importlib.import_module(f"{_NAME}.capi")
    is_public = name.isidentifier() and not name.startswith("_")
    if settings.real and is_public and not importlib.util.find_spec(f"{_NAME}.{name}"):
        return getattr(settings.real(), name)
    raise AttributeError(f"Tensorkiln's stand-in for onnxruntime has no attribute {name!r}")


def install(fallback: bool, precision: str | None) -> None:
    if precision not in (None, "int8"):
        raise _errors.ValueError(f"install: precision is {precision!r}, expected None or 'int8'")
    settings.falls_back, settings.precision = fallback, precision
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    found = importlib.util.find_spec(_NAME)
    folders = list(found.submodule_search_locations or []) if found and found.origin else []
    settings.real = functools.partial(_load_real, folders[0]) if folders else None

    spec = importlib.machinery.ModuleSpec(
        _NAME, None, origin=found.origin if found and folders else tensorkiln.ort.__file__
    )
    spec.submodule_search_locations = folders
    module = importlib.util.module_from_spec(spec)
    names = {name: getattr(tensorkiln.ort, name) for name in [*tensorkiln.ort.__all__, "__version__"]}
    vars(module).update(names, __file__=spec.origin, __getattr__=_look_up)
    sys.modules[_NAME] = module
    sys.modules.pop(_SESSIONS, None)
    sys.meta_path.insert(0, _Finder())
