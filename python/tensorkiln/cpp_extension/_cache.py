"""Built extensions, kept by content.

Each recipe has a directory. Its record lists the digest of every file that the last build read, and of the
library that came out. The library is named by that digest, because a process cannot load new code from a path
it has already loaded. Both appear by renaming, so a killed build leaves nothing that looks finished, and the
lock is the kernel's, so it leaves no lock either.
"""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from tensorkiln import _core, _errors
from tensorkiln.cpp_extension import _compiler


def cached_build(recipe: _compiler.Recipe, root: str | os.PathLike[str] | None, verbose: bool) -> Path:
    """The library for this recipe, built only if something that goes into it has changed."""
    if root is None:
        root = os.fsdecode(_core._extension_cache())
    directory = Path(root).absolute() / f"{recipe.name}-{_key(recipe)}"
    try:
        return _recorded_library(directory) or _build_once(recipe, directory, verbose)
    except _errors.Error:
        raise
    except OSError as error:
        message = f"cannot build the extension '{recipe.name}' in {directory}: {error}"
        raise _errors.like(error, message) from error


def _key(recipe: _compiler.Recipe) -> str:
    compiler = _compiler.find_compiler()
    program = Path(compiler[0]).stat()
    facts = [
        recipe,
        compiler,
        program.st_size,
        program.st_mtime_ns,
        _compiler.COMPILE_FLAGS,
        _compiler.include_paths(),
        os.uname().machine,
        [os.environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")],
        # A flag may hold a relative path.
        Path.cwd() if recipe.cflags or recipe.ldflags else None,
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:24]


def _recorded_library(directory: Path) -> Path | None:
    try:
        record = json.loads((directory / "record.json").read_bytes())
        library = directory / f"{record['library']}.so"
        digests = {**record["inputs"], library: record["library"]}
        return library if all(_digest(Path(file)) == digest for file, digest in digests.items()) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None  # Missing or damaged, so it is built again.


def _build_once(recipe: _compiler.Recipe, directory: Path, verbose: bool) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library := _recorded_library(directory):
            return library
        for abandoned in directory.glob("build-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # The compiler of a killed build may still be writing to its directory, so each has a new one.
        with tempfile.TemporaryDirectory(prefix="build-", dir=directory) as scratch:
            return _build(recipe, directory, Path(scratch), verbose)


def _build(recipe: _compiler.Recipe, directory: Path, scratch: Path, verbose: bool) -> Path:
    started = scratch.stat().st_ctime_ns
    built, inputs = _compiler.build(recipe, scratch, verbose)
    record = {"library": _digest(built), "inputs": {str(file): _digest(file) for file in inputs}}
    library = built.replace(directory / f"{record['library']}.so")
    # The library may hold the old text of a file that was saved during the build.
    if all(file.stat().st_ctime_ns <= started for file in inputs):
        (scratch / "record.json").write_text(json.dumps(record))
        (scratch / "record.json").replace(directory / "record.json")
    return library
