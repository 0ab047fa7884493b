"""Extensions in a setup.py.

The extension `pkg.fast` becomes `pkg/fast.tk.so` and a small `pkg/fast.py` that loads it. So importing it
needs no earlier `import tensorkiln`, and a stale binary meets the version check, not the dynamic linker.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext

from tensorkiln import _errors
from tensorkiln.cpp_extension._compiler import COMPILE_FLAGS, include_paths

SUFFIX = ".tk.so"
LOADER_HEADING = "# Written by tensorkiln.cpp_extension.BuildExtension.\n"
LOADER = f"""{LOADER_HEADING}import sys as _sys

from tensorkiln.cpp_extension import _open

_open(_sys.modules[__name__], __file__.rpartition(".")[0] + "{SUFFIX}")
"""


class CppExtension(Extension):  # type: ignore[misc]
    """A `setuptools.Extension` that uses Tensorkiln. It is built by `BuildExtension`."""

    def __init__(self, name: str, sources: Sequence[str | os.PathLike[str]], **options: Any) -> None:
        flags = options.get("extra_compile_args") or []
        options["extra_compile_args"] = [
            *COMPILE_FLAGS,
            *(flags.get("cxx", []) if isinstance(flags, Mapping) else flags),
        ]
        headers = [str(header) for path in include_paths() for header in Path(path).rglob("*.h")]
        for option, values in {"include_dirs": include_paths(), "depends": headers}.items():
            options[option] = [*(options.get(option) or []), *values]
        super().__init__(name, [os.fspath(source) for source in sources], **{"language": "c++", **options})


class BuildExtension(build_ext):  # type: ignore[misc]
    """The `build_ext` command for a project with a `CppExtension`. Other extensions build as usual."""

    @classmethod
    def with_options(cls, **_options: Any) -> type["BuildExtension"]:
        """Accepts PyTorch's options, such as `use_ninja`. None of them applies here."""
        return cls

    def get_ext_filename(self, fullname: str) -> str:
        if isinstance(self.ext_map.get(fullname), CppExtension):
            return str(Path(*fullname.split("."))) + SUFFIX
        return str(super().get_ext_filename(fullname))

    def run(self) -> None:
        super().run()
        for loader in self._loaders():
            if loader.exists() and not loader.read_bytes().startswith(LOADER_HEADING.encode()):
                raise _errors.ValueError(f"{loader} has the name of an extension: rename one of them")
            loader.write_text(LOADER)

    def get_outputs(self) -> list[str]:
        return [*super().get_outputs(), *map(str, self._loaders())]

    def _loaders(self) -> list[Path]:
        ours = (extension for extension in self.extensions if isinstance(extension, CppExtension))
        return [Path(self.get_ext_fullpath(e.name).removesuffix(SUFFIX) + ".py") for e in ours]
