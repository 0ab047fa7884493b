"""The samples that `--calibration` names."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tensorkiln import _errors
from tensorkiln._cli import inputs
from tensorkiln._cli.inputs import Port
from tensorkiln._cli.tensor_files import Array
from tensorkiln._cli.terminal import Report

_SUFFIXES = ".npy", ".npz", ".pb"


def files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the files of arrays in it."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise _errors.OSError(f"--calibration: there is no '{path}'")
        inside = [file for file in path.glob("*") if file.suffix.lower() in _SUFFIXES]
        if path.is_dir() and not inside:
            raise _errors.ValueError(f"--calibration: '{path}' has no .npy, .npz or .pb files")
        found += sorted(inside) or [path]
    return found


def _batches(arrays: Mapping[str, Array], ports: Mapping[str, Port]) -> int:
    """How many of the model's fixed batches are stacked on the first axis of every array."""
    counts = set()
    for name, array in arrays.items():
        batch = next(iter(ports[name].desc.shape), 0)
        if not (isinstance(batch, int) and batch and array.ndim and array.size) or len(array) % batch:
            return 1
        counts.add(len(array) // batch)
    return counts.pop() if len(counts) == 1 else 1


def samples(paths: Sequence[Path], ports: Mapping[str, Port]) -> Iterator[dict[str, Array]]:
    """Reads one file at a time, as `-i` would."""
    for path in paths:
        try:
            arrays, _ = inputs.read([str(path)], ports, Report(as_json=True))
        except _errors.Error as error:
            # Its advice on -i does not apply.
            problem = str(error).removesuffix("; use -i NAME=FILE").removesuffix("; -i NAME=FILE chooses one")
            raise _errors.like(error, f"--calibration: {problem}") from error
        for name, port in ports.items():
            if name not in arrays and not port.has_default:
                raise _errors.ValueError(f"--calibration: '{path}' has no array for input '{name}'")
        if (count := _batches(arrays, ports)) == 1:
            yield arrays
        else:
            for parts in zip(*(np.split(array, count) for array in arrays.values()), strict=True):
                yield dict(zip(arrays, parts, strict=True))
