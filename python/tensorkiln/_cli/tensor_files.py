"""Arrays in .npy, .npz and .pb files."""

import io
import os
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorkiln import _core, _errors
from tensorkiln._cli.output_file import OutputFile

Array = npt.NDArray[Any]


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of ml_dtypes' types, for which NumPy's files have no name."""
    return dtype.type.__module__ == "ml_dtypes"


def as_array(result: Any) -> Array:
    """Maps become rows, in the order of their keys, and a sequence its items' elements."""
    if isinstance(result, _core.Tensor):
        return result.to("cpu").numpy()
    if not isinstance(result, list):
        return np.asarray(result, str if result.dtype == object else None)
    if all(isinstance(item, dict) for item in result):
        return np.array([[row[key] for key in sorted(row)] for row in result], np.float32)
    return np.concatenate([as_array(item).ravel() for item in result])


def _parse(subject: str, content: Callable[[], bytes]) -> Array:
    try:
        # NumPy writes float8_e5m2 as a type that it cannot read, and the rest of ml_dtypes as raw bytes.
        data = content()
        if data.find(b"'<f1'", 0, data.find(b"}")) >= 0:
            data = data.replace(b"'<f1'", b"'|V1'", 1)
        array: Array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # The header is Python source, so NumPy's parser fails in many ways.
        raise _errors.ValueError(f"{subject} is not a .npy file of numbers: {error}") from error
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _archive_entries(path: Path, content: bytes) -> dict[str, Callable[[], Array]]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise _errors.ValueError(f"'{path}' is cut off or damaged; expected a whole .npz file") from error
    members = [member for member in archive.namelist() if member.endswith(".npy")]
    if not members:
        raise _errors.ValueError(
            f"'{path}' is a zip archive with no .npy files; expected what np.savez writes"
        )
    return {
        member.removesuffix(".npy"): partial(_parse, f"'{member}' in '{path}'", partial(archive.read, member))
        for member in members
    }


def entries(path: Path) -> dict[str, Callable[[], Array]]:
    """What reads each array in a file, by its name there, which may be empty."""
    try:
        with path.open("rb") as file:
            magic = file.read(6)
            content = magic + file.read() if magic.startswith((b"\x93NUMPY", b"PK")) else b""
    except OSError as error:
        raise _errors.OSError(f"cannot read '{path}': {error.strerror}") from error
    if content.startswith(b"PK"):
        return _archive_entries(path, content)
    if content:
        return {"": partial(_parse, f"'{path}'", lambda: content)}
    if path.suffix.lower() != ".pb":
        raise _errors.ValueError(
            f"'{path}' is {'not a' if magic else 'empty; expected a'} .npy, .npz or .pb file"
        )
    name, tensor = _core._read_onnx_tensor(os.fsencode(path))
    return {name: tensor.numpy}


def save(arrays: Mapping[str, Array], file: OutputFile) -> None:
    """Writes what `np.savez` does, which cannot take every name as a keyword."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if is_narrow(array.dtype):
                array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
            # A zip archive's names end at a null.
            with archive.open(name.replace("\0", r"\x00") + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
    file.commit()
