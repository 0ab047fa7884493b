"""Files that a command writes."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorkiln import _core, _errors


def refuse_to_overwrite(path: Path, sources: Iterable[Path | bytes]) -> None:
    for source in map(os.fsdecode, sources):
        if path.exists() and path.samefile(source):
            raise _errors.ValueError(
                f"cannot write '{path}': that would overwrite '{source}', which is being read"
            )


class OutputFile(io.RawIOBase):
    """Whatever is at the path stays until `commit`. Made early, it finds a bad path before any long work."""

    def __init__(self, path: Path, sources: Iterable[Path | bytes]) -> None:
        refuse_to_overwrite(path, sources)
        self.path = path
        self._file = _core._AtomicFile(os.fsencode(path))
        self._position = self._size = 0

    def write(self, data: Any, /) -> int:
        content = bytes(data)
        self._file.write_at(self._position, content)
        self._position += len(content)
        self._size = max(self._size, self._position)
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def commit(self) -> None:
        self._file.commit(self._size)
