"""Which array of which file goes to which input."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorkiln import _errors
from tensorkiln._cli import tensor_files
from tensorkiln._cli.tensor_files import Array
from tensorkiln._cli.terminal import Report
from tensorkiln._core import TensorDesc


class Port(NamedTuple):
    desc: TensorDesc
    has_shape: bool
    has_default: bool
    has_strings: bool = False


class _Entry(NamedTuple):
    name: str
    """Empty if neither the command nor the file gives one."""
    path: Path
    read: Callable[[], Array]
    is_optional: bool = False
    """Whether it merely shares an archive with the inputs."""


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"


def _split(argument: str, ports: Mapping[str, Port]) -> tuple[str, Path]:
    """Both a name and a path may have "=" in them."""
    readings = [(argument[:at], argument[at + 1 :]) for at, c in enumerate(argument) if c == "="]
    readings = [(name, os.path.expanduser(file)) for name, file in [*readings, ("", argument)]]  # noqa: PTH111
    name, file = max(readings, key=lambda it: (os.path.lexists(it[1]), it[0] in ports, it[0] == ""))
    if not file:
        raise _errors.ValueError(f"expected FILE or NAME=FILE after -i, got '{argument}'")
    return name, Path(file)


def _entries(name: str, path: Path, ports: Mapping[str, Port]) -> Iterator[_Entry]:
    arrays = tensor_files.entries(path)
    if name:
        if name not in arrays and len(arrays) > 1:
            raise _errors.ValueError(f"'{path}' has no array of that name, but {_quoted(list(arrays))}")
        yield _Entry(name, path, arrays.get(name) or next(iter(arrays.values())))
        return
    for key, read in arrays.items():
        if not key and path.stem in ports:
            yield _Entry(path.stem, path, read)
        elif key not in ports and re.fullmatch(r"arr_\d+", key):  # From np.savez(file, a, b).
            yield _Entry("", path, read)
        else:
            yield _Entry(key, path, read, is_optional=len(arrays) > 1)


def _name_in(path: Path, names: Sequence[str]) -> str | None:
    """The longest that is a word of the file's name, as in `test_attention_mask.npy`."""
    if path.suffix.lower() == ".npz" or re.fullmatch(r"input_\d+", path.stem):  # ONNX's name for a position.
        return None
    found = [name for name in names if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", path.stem)]
    return max(found, key=len, default=None)


def _assign(entries: Sequence[_Entry], ports: Mapping[str, Port], report: Report) -> dict[str, _Entry]:
    chosen: dict[str, _Entry] = {}
    for entry in entries:
        if entry.name in ports and chosen.setdefault(entry.name, entry) is not entry:
            raise _errors.ValueError(f"input '{entry.name}' is given twice")
    missing = [name for name, port in ports.items() if name not in chosen and not port.has_default]

    unnamed = [entry for entry in entries if not entry.name]
    if unnamed:
        if len(unnamed) != len(missing):
            raise _errors.ValueError(
                f"cannot tell which input '{unnamed[0].path}' is for: the arrays with no name number "
                f"{len(unnamed)}, and the inputs left are {_quoted(missing)}; use -i NAME=FILE"
            )
        for name, entry in zip(missing, unnamed, strict=True):
            if (other := _name_in(entry.path, list(ports))) not in (None, name):
                raise _errors.ValueError(
                    f"'{entry.path}' is in the place of input '{name}', but is named like '{other}'; "
                    "use -i NAME=FILE"
                )
            report.say(f"input '{name}' is from '{entry.path}', by position")
            chosen[name] = entry
        missing = []

    for entry in entries:
        if not entry.name or entry.name in ports:
            continue
        if missing or not entry.is_optional:
            raise _errors.ValueError(
                f"the model has no input named '{entry.name}' (from '{entry.path}'); "
                f"its inputs are {_quoted(list(ports))}; -i NAME=FILE chooses one"
            )
        report.say(f"ignored '{entry.name}' in '{entry.path}', which is not an input")
    return chosen


def _with_narrow_type(array: Array, port: Port) -> Array:
    """A file holds such a type as raw bytes or, as `run -o` saves it, in a wider one."""
    wanted = port.desc.dtype.dtype
    if not tensor_files.is_narrow(wanted) or tensor_files.is_narrow(array.dtype):
        return array
    if array.dtype.kind == "V" and array.dtype.names is None and array.itemsize == wanted.itemsize:
        return array.view(wanted)
    if array.dtype.kind in "fi":
        narrow = array.astype(wanted)
        if narrow.astype(array.dtype).tobytes() == array.tobytes():
            return narrow
    return array


def read(
    arguments: Sequence[str], ports: Mapping[str, Port], report: Report
) -> tuple[dict[str, Array], list[Path]]:
    """The arrays that the -i options give, and the files that they are from."""
    entries: list[_Entry] = []
    for name, path in (_split(argument, ports) for argument in arguments):
        try:
            entries += _entries(name, path, ports)
        except _errors.Error as error:
            raise _errors.like(error, f"input '{name}': {error}" if name else str(error)) from error
    chosen = _assign(entries, ports, report)
    arrays = {name: _with_narrow_type(entry.read(), ports[name]) for name, entry in chosen.items()}
    return arrays, [entry.path for entry in entries]
