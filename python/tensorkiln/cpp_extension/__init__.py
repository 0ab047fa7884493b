"""Builds and loads C++ extensions, with the names and main arguments of `torch.utils.cpp_extension`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorkiln import _core, _errors
from tensorkiln.cpp_extension._cache import cached_build
from tensorkiln.cpp_extension._compiler import Recipe, include_paths, library_paths

if TYPE_CHECKING:
    from tensorkiln.cpp_extension._setuptools import BuildExtension, CppExtension

__all__ = ["BuildExtension", "CppExtension", "include_paths", "library_paths", "load", "load_inline"]

_Path: TypeAlias = str | os.PathLike[str]


def load(
    name: str,
    sources: _Path | Sequence[_Path],
    extra_cflags: Sequence[str] | None = None,
    *,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
) -> ModuleType:
    """Builds the source files, unless the cache has them, and returns their functions as a module."""
    files = [Path(source).absolute() for source in _as_list(sources)]
    if not files:
        raise _errors.ValueError(f"the extension '{name}' has no sources")
    for file in files:
        if not file.is_file():
            raise _errors.FileNotFoundError(f"the extension '{name}' has no source file '{file}'")
    recipe = Recipe(
        _identifier(name), files, {}, _cflags(extra_cflags, extra_include_paths), _flags(extra_ldflags)
    )
    with cached_build(recipe, build_directory, verbose) as library:
        return _open(ModuleType(name), library)


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    *,
    extra_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
) -> ModuleType:
    """`load` for source text, which is joined into one file after `#include <tensorkiln/extension.h>`.

    `functions` names those to offer, or maps them to docstrings. Without it the source needs its own
    `TENSORKILN_EXTENSION`.
    """
    parts = _as_list(cpp_sources)
    if not all(isinstance(part, str) for part in parts):
        raise _errors.TypeError("cpp_sources must be C++ text, or a list of it; `load` takes files")
    texts = {
        f"{_identifier(name)}{f'_{i + 1}' if len(parts) > 1 else ''}.cpp": part
        for i, part in enumerate(parts)
    }
    if functions is not None:
        texts[f"{name}_functions.cpp"] = _definitions(functions)
    recipe = Recipe(
        _identifier(name), [], texts, _cflags(extra_cflags, extra_include_paths), _flags(extra_ldflags)
    )
    with cached_build(recipe, build_directory, verbose) as library:
        return _open(ModuleType(name), library)


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | bytes | os.PathLike) else list(value or ())


def _flags(flags: Sequence[str] | None) -> list[str]:
    """As in PyTorch, where they pass through a shell, one string may hold several flags."""
    return [word for flag in _as_list(flags) for word in shlex.split(os.fspath(flag))]


def _cflags(flags: Sequence[str] | None, directories: Sequence[_Path] | None) -> list[str]:
    return [*(f"-I{Path(directory).absolute()}" for directory in _as_list(directories)), *_flags(flags)]


def _identifier(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise _errors.ValueError(f"{name!r} cannot name an extension or a function: it is not an identifier")
    return name


def _definitions(functions: str | Sequence[str] | Mapping[str, str]) -> str:
    docs = functions if isinstance(functions, Mapping) else dict.fromkeys(_as_list(functions), "")
    lines = ["TENSORKILN_EXTENSION(tensorkiln_module) {"]
    for function, doc in docs.items():
        literal = "".join(f"\\{byte:03o}" for byte in doc.encode())
        lines.append(f'  tensorkiln_module.def("{_identifier(function)}", {function}, "{literal}");')
    return "\n".join([*lines, "}"])


def _open(module: ModuleType, library: _Path) -> ModuleType:
    """Also called by the modules that BuildExtension writes, so it cannot move."""
    _core._open_extension(os.fsencode(library), module)
    vars(module).setdefault("__file__", os.path.realpath(library))
    return module


def __getattr__(name: str) -> Any:
    # Only a setup.py needs setuptools, which is slow to import and may not be installed.
    if name in ("BuildExtension", "CppExtension"):
        from tensorkiln.cpp_extension import _setuptools

        return getattr(_setuptools, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
