"""The C interface of libtensorkiln_runtime, for a process that never imports tensorkiln."""

import ctypes as c
from pathlib import Path

import numpy as np


class Binding(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", c.c_void_p))


class Result:
    """A `DLManagedTensorVersioned` for NumPy to take."""

    def __init__(self, address):
        self.address = address

    def __dlpack__(self, **_):
        wrap = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
        return wrap(self.address, b"dltensor_versioned", None)


def run(library, data, feeds):
    """The outputs, or the message. The file's bytes are unaligned, and are overwritten after loading."""
    program, buffer = c.c_void_p(), c.create_string_buffer(b"\0" + data)
    failed = library.tk_program_load_bytes(c.byref(buffer, 1), c.c_size_t(len(data)), None, c.byref(program))
    if failed:
        return "load: " + library.tk_last_error().decode()
    c.memset(buffer, 0xFF, len(buffer))

    unwrap = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
    capsules = {name: np.asarray(value).__dlpack__(max_version=(1, 0)) for name, value in feeds.items()}
    bound = [(name.encode(), unwrap(capsule, b"dltensor_versioned")) for name, capsule in capsules.items()]
    inputs = (Binding * len(bound))(*bound)
    outputs = (c.c_void_p * library.tk_program_output_count(program))()
    failed = library.tk_program_run(
        program, inputs, c.c_size_t(len(inputs)), None, outputs, c.c_size_t(len(outputs))
    )
    library.tk_program_free(program)
    if failed:
        return "run: " + library.tk_last_error().decode()
    return [np.from_dlpack(Result(address)).copy() for address in outputs]


def run_all(folder, cases):
    """`cases` has a file's bytes and the feeds for each name."""
    library = c.CDLL(str(Path(folder, "libtensorkiln_runtime.so")))
    library.tk_last_error.restype = c.c_char_p
    results = {name: run(library, *case) for name, case in cases.items()}
    assert "libtensorkiln.so" not in Path("/proc/self/maps").read_text()
    return results
