"""The command line's inputs and outputs: read from files, made up, and saved."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorkiln import _errors
from tensorkiln._core import Tensor, TensorDesc

Array = npt.NDArray[Any]


def load(name: str, path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array: Array = np.lib.format.read_array(file)
    except OSError as error:
        raise _errors.OSError(f"input '{name}': cannot read '{path}': {error.strerror or error}") from error
    except Exception as error:  # The header is Python source, so NumPy's parser fails in many ways.
        raise _errors.ValueError(
            f"input '{name}': '{path}' is not a .npy file of numbers: {error}"
        ) from error
    return array


def save(outputs: Mapping[str, Tensor], path: Path) -> None:
    """Writes what `np.savez` does, which cannot take every name as a keyword."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, tensor in outputs.items():
            # The format has none of the types of ml_dtypes; float32 holds their values exactly.
            narrow = np.dtype(tensor.dtype).type.__module__ == "ml_dtypes"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, (tensor.to("float32") if narrow else tensor).numpy())
    try:
        path.write_bytes(content.getbuffer())
    except OSError as error:
        raise _errors.OSError(f"cannot write '{path}': {error.strerror}") from error


def _usual_size(axis: int, rank: int) -> int:
    """One sample; an image large enough for any stack of strides; a sequence short enough for any table."""
    if axis == 0:
        return 1
    return 224 if rank == 4 else 16


def _values(desc: TensorDesc, shape: list[int]) -> tuple[Array, str]:
    dtype = desc.dtype.dtype
    if "mask" in desc.name.lower() or dtype.kind == "b":
        return np.ones(shape, dtype), "ones"
    if dtype.kind in "iu":
        return np.zeros(shape, dtype), "zeros"  # The one index that every table has.
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype), "random values from 0 to 1"


def make_up(ports: Mapping[str, TensorDesc], given: Mapping[str, Array]) -> dict[str, tuple[Array, str]]:
    """An array for each input that is not given, with what it holds. Named sizes follow the given inputs."""
    sizes: dict[int | str, int] = {}
    for name in ports.keys() & given.keys():
        sizes.update(zip(ports[name].shape, given[name].shape, strict=False))
    made = {}
    for name, desc in ports.items():
        if name in given:
            continue
        shape = [
            size if isinstance(size, int) else sizes.setdefault(size, _usual_size(axis, len(desc.shape)))
            for axis, size in enumerate(desc.shape)
        ]
        try:
            made[name] = _values(desc, shape)
        except (MemoryError, ValueError) as error:
            raise _errors.MemoryError(f"cannot make up input '{name}' of shape {shape}: {error}") from error
    return made
