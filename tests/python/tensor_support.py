"""What the tests of tensors share."""

import contextlib
import subprocess
import sys

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np
import pytest

import tensorkiln as tk

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
DTYPES = ["bool", *INTEGERS, *NARROW, "float32", "float64", "complex64", "complex128"]


@contextlib.contextmanager
def raises(builtin, match):
    """Expects an exception that is both `builtin` and a tk.Error."""
    with pytest.raises(builtin, match=match) as caught:
        yield caught
    assert isinstance(caught.value, tk.Error)


def assert_same(tensor, array):
    assert (tensor.shape, str(tensor.dtype)) == (array.shape, array.dtype.name)
    assert (
        np.asarray(tensor.to("cpu") if isinstance(tensor, tk.Tensor) else tensor).tobytes() == array.tobytes()
    )


def run_python(code, *arguments, cwd=None):
    """Runs code in a fresh interpreter that finds the same packages, and returns what it printed."""
    done = subprocess.run(
        python_command(code, *arguments), capture_output=True, text=True, timeout=300, cwd=cwd
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python_command(code, *arguments):
    return [sys.executable, "-c", f"import sys; sys.path += {sys.path!r}\n{code}", *map(str, arguments)]
