"""Built extensions, kept by content.

Each recipe has a private folder. Its record lists the digest of every file that the last build read, and of
the library that came out. The library is named by that digest, because a process cannot load new code from a
path it has already loaded. Both appear by renaming, so a killed build leaves nothing that looks finished, and
the lock is the kernel's, so it leaves no lock either.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tensorkiln import _core, _errors
from tensorkiln.cpp_extension import _compiler

MOST_BYTES = 256 << 20
BLOCK_BYTES = 4096
# What the compiler itself reads from the environment, and may change the library.
VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "CCC_OVERRIDE_OPTIONS",
)


@contextlib.contextmanager
def cached_build(
    recipe: _compiler.Recipe, root: str | os.PathLike[str] | None, verbose: bool
) -> Iterator[Path]:
    """The library for this recipe, built only if something that goes into it has changed.

    The path goes through the folder that was checked, which is open for as long as the context lasts.
    """
    key = _key(recipe)
    name = f"{recipe.name}-{key}"
    place = os.fsdecode(_core._cache_root()) if root is None else Path(root).absolute()
    try:
        cache = _core._PrivateFolder(os.fsencode(place), "extensions") if root is None else None
        if cache and cache.was_exposed:
            _trim(cache, 0)
        builds = _Builds(_core._PrivateFolder(cache or os.fsencode(place), name), key)
        library = builds.find()
        if library is None:
            if cache:
                _trim(cache, MOST_BYTES, spared=name)
            with builds.locked():
                library = builds.find() or builds.add(recipe, verbose)
    except OSError as error:
        raise _errors.like(
            error, f"cannot build the extension '{recipe.name}' in {place}: {error}"
        ) from error
    yield library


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
        [os.environ.get(name) for name in VARIABLES],
        # A flag may hold a relative path.
        Path.cwd() if recipe.cflags or recipe.ldflags else None,
    ]
    return _digest(ascii(facts).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _path_of(folder: _core._PrivateFolder) -> Path:
    """It leads to the open folder, whatever is renamed. Unlike /proc/self, a debugger can follow it."""
    return Path("/proc/self").resolve() / "fd" / str(folder.descriptor)


class _Builds:
    """One recipe's folder. Code that was built for this very CPU has a record of its own."""

    def __init__(self, folder: _core._PrivateFolder, key: str) -> None:
        self._folder, self._key, self._path = folder, key.encode(), _path_of(folder)
        self._portable, self._native = "record.json", f"record-{_digest(_core._cpu_identity())}.json"
        if folder.was_exposed:
            folder.trim(0)

    def find(self) -> Path | None:
        return self._recorded(self._native) or self._recorded(self._portable)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = os.open(self._path / "lock", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            # Closing is not enough, since a child that was forked meanwhile has the file too.
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)

    def add(self, recipe: _compiler.Recipe, verbose: bool) -> Path:
        # The compiler goes by paths, so it works where no other user can rename a folder. That of a killed
        # build may still be writing, so each build has a new one.
        status = self._path.stat()
        prefix = f"tensorkiln-{status.st_dev:x}-{status.st_ino:x}-"
        for abandoned in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=prefix) as scratch:
            started = Path(scratch).stat().st_ctime_ns
            built, inputs = _compiler.build(recipe, Path(scratch), verbose)
            content = built.read_bytes()
        name = self._name_of(content)
        self._folder.write(name, content)
        record = {"library": name, "inputs": {str(file): _digest(file.read_bytes()) for file in inputs}}
        # The library may hold the old text of a file that was saved during the build.
        if all(file.stat().st_ctime_ns <= started for file in inputs):
            kind = self._native if _compiler.is_native(recipe) else self._portable
            self._folder.write(kind, json.dumps(record).encode())
        return self._path / name

    def _name_of(self, library: bytes) -> str:
        """It covers the key, so another recipe's library does not pass for this one's."""
        return f"{_digest(self._key + library)}.so"

    def _recorded(self, name: str) -> Path | None:
        try:
            record = json.loads(self._folder.read(name) or b"")
            library: str = record["library"]
            is_current = self._name_of(self._folder.read(library) or b"") == library and all(
                _digest(Path(file).read_bytes()) == digest for file, digest in record["inputs"].items()
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None  # Missing or damaged, so it is built again.
        return self._path / library if is_current else None


def _trim(cache: _core._PrivateFolder, limit: int, spared: str = "") -> None:
    """Removes the files that were used longest ago, and the folders that this empties."""
    files = []
    for folder in os.scandir(_path_of(cache)):
        if re.fullmatch(r"\w+-[0-9a-f]{24}(-\d+)?", folder.name) and folder.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                if folder.stat().st_uid == os.geteuid():
                    files += [(file.lstat(), file) for file in Path(folder).iterdir()]
    for status, file in sorted(files, key=lambda entry: -entry[0].st_mtime):
        limit -= max(status.st_size, BLOCK_BYTES)
        if limit < 0:
            with contextlib.suppress(OSError):
                file.unlink()
                if file.parent.name != spared:
                    file.parent.rmdir()
