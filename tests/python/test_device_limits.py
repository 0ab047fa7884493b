"""Kernels keep within what a device allows, and make up for what its arithmetic lacks.

The lesser devices are the real OpenCL driver behind a library that changes some of its answers.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, model, noise, run

import tensorkiln as tk
from tensorkiln import _core, te

LESSER_DRIVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define REAL(name) ((int (*)())dlsym(RTLD_NEXT, #name))
static size_t setting(const char* name, size_t usual) { return getenv(name) ? atol(getenv(name)) : usual; }
int clGetDeviceInfo(void* device, unsigned name, size_t size, size_t* value, size_t* needed) {
  int error = REAL(clGetDeviceInfo)(device, name, size, value, needed);
  if (name == 0x1005) *value = setting("THREADS_ALONG_X", *value);
  if (name == 0x1017) *value = setting("ARGUMENT_BYTES", *value);
  if (name == 0x101B) *value &= ~setting("LACKS", 0);
  return error;
}
int clGetKernelWorkGroupInfo(void* kernel, void* device, unsigned name, size_t size, size_t* value,
                             size_t* needed) {
  int error = REAL(clGetKernelWorkGroupInfo)(kernel, device, name, size, value, needed);
  if (name == 0x11B0) *value = setting("THREADS_IN_KERNEL", *value);
  return error;
}
int clSetKernelArg(void* kernel, unsigned position, size_t size, void* value) {
  if (8 * (position + 1) > setting("ARGUMENT_BYTES", -1)) return -5;
  return REAL(clSetKernelArg)(kernel, position, size, value);
}
int clEnqueueNDRangeKernel(void* queue, void* kernel, unsigned rank, void* offset, size_t* all, size_t* group,
                           unsigned count, void* events, void* event) {
  if (*group > setting("THREADS_ALONG_X", -1) || *group > setting("THREADS_IN_KERNEL", -1)) return -54;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, all, group, count, events, event);
}
int clBuildProgram(void* program, unsigned count, void* devices, const char* options, void* f, void* data) {
  char sloppy[200];
  snprintf(sloppy, sizeof sloppy, "%s %s %s", options, setting("LACKS", 0) & 1 ? "-cl-denorms-are-zero" : "",
           setting("LACKS", 0) & 128 ? "-Dsqrt(x)=(sqrt(x)*0x1.fffffcp-1f)" : "");
  return REAL(clBuildProgram)(program, count, devices, sloppy, f, data);
}
"""
SUBNORMALS, EXACT_DIVISION = 1, 128


@pytest.fixture(scope="module")
def on_a_lesser_device(tmp_path_factory):
    """Calls a function of this module in another process, whose driver has those settings."""
    if "opencl" not in tk.devices():
        pytest.skip("there is no OpenCL device")
    ctypes.CDLL("libOpenCL.so.1")
    real = next(word for word in Path("/proc/self/maps").read_text().split() if "/libOpenCL.so" in word)
    folder = tmp_path_factory.mktemp("driver")
    # It depends on the real loader under another name, and so offers all of that one's functions.
    for name, source, flags in [("libreal.so", "", []), ("libOpenCL.so.1", LESSER_DRIVER, ["-lreal"])]:
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-w",
            "-o",
            name,
            "-xc",
            "-",
            "-L.",
            "-Wl,--no-as-needed",
            *flags,
        ]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    (folder / "libreal.so").unlink()
    (folder / "libreal.so").symlink_to(real)

    def call(function, **settings):
        code = f"import sys; sys.path[:0] = {sys.path!r}\n"
        code += f"import {__name__}; {__name__}.{function.__name__}('opencl')"
        variables = {"LD_LIBRARY_PATH": folder, "TENSORKILN_CHECK_ACCESSES": 1, **settings}
        environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return call


def check_each_template(device):
    source = model(
        """g (float[40, 300] x, float[m, n] y, float[300, 48] w)
            => (float p, float s, float t, float r, float c) {
            p = MatMul(x, w)  s = Softmax(x)  t = Transpose(x)  r = Softmax(y)  c = ReduceSum(x, first)
        }""",
        first=[0],
    )
    feed = {"x": noise(40, 300), "y": noise(7, 1000), "w": noise(300, 48)}
    for result, expected in zip(
        run(tk.compile(source, device=device), **feed), run(source, **feed), strict=True
    ):
        assert_close(result, expected, 1e-4)
    assert_same(tk.tensor(feed["x"], device=device).T.clone().to("cpu").numpy(), feed["x"].T)


@pytest.mark.parametrize(
    "limit", [{"THREADS_ALONG_X": 24}, {"THREADS_IN_KERNEL": 64}, {"THREADS_IN_KERNEL": 1}], ids=str
)
def test_workgroups_are_no_larger_than_allowed(limit, on_a_lesser_device):
    on_a_lesser_device(check_each_template, **limit)


def check_many_arguments(device, count=20):
    """One formula of many buffers and many sizes. The first is a cache that grows, and so has gaps."""
    parts = [
        te.placeholder((2, te.var(f"n{i}")), "int16" if i % 3 else "int32", f"x{i}") for i in range(count)
    ]
    total = te.compute((2,), lambda i: sum(x[i, x.shape[1] - 1] * (k + 1) for k, x in enumerate(parts)))
    grown = tk.concat([parts[0], total[:, None]], axis=1)
    program = te.build(parts, [total, grown], device=device)
    inputs = [np.arange(2 + 2 * (i % 4), dtype=str(x.dtype)).reshape(2, -1) for i, x in enumerate(parts)]
    room = tk.zeros((2, 16), "int32", device)
    room[:, :1] = inputs[0]
    for length in range(1, 4):
        expected = sum(x[:, -1] * (k + 1) for k, x in enumerate(inputs))
        feed = dict(zip(program.inputs, [room[:, :length], *inputs[1:]], strict=True))
        result, _ = program.run(feed, out={list(program.outputs)[1]: room[:, : length + 1]}).values()
        assert result.tolist() == expected.tolist()
        inputs[0] = np.column_stack([inputs[0], expected])
    assert room[:, :4].tolist() == inputs[0].tolist()


def test_arguments_take_no_more_room_than_allowed(on_a_lesser_device):
    on_a_lesser_device(check_many_arguments, ARGUMENT_BYTES=256)


def test_a_formula_of_hundreds_of_tensors(accelerator):
    check_many_arguments(accelerator, 70 if accelerator.type == "opencl" else 600)


def test_a_cuda_kernel_keeps_to_four_kilobytes_of_arguments(monkeypatch, capfd):
    names = [f"x{i}" for i in range(550)]
    source = model(
        f"g ({', '.join(f'float[?] {name}' for name in names)}) => (int64 y) "
        f"{{ all = Concat<axis = 0>({', '.join(names)})  y = Shape(all) }}"
    )
    monkeypatch.setenv("TENSORKILN_DUMP", "source")
    _core._report_for_cuda(source.SerializeToString(), 90)
    assert "int first_check,\n    const i64* __restrict__ block," in capfd.readouterr().err


def check_subnormals(device):
    x = np.float32([1e-40, -3e-45, 1e-30, 0.0, -0.0, 1.5, np.inf])
    y = np.float32([3e-41, 1e38, 1e-12, 1e-44, 2.0, 1e-38, -1e-39])
    formula = lambda xp, a, b: (a / b, a * b, a + b, a < b, xp.sqrt(abs(a)), a.astype("float64"))  # noqa: E731
    results = tk.jit(lambda a, b: formula(tk, a, b), device=device)(x, y)
    for result, expected in zip(results, formula(np, x, y), strict=True):
        assert result.to("cpu").numpy().tobytes() == expected.tobytes()


def check_rounding(device):
    x, y = np.arange(1000, dtype=np.float32), np.float32([*np.arange(998) % 7 - 3, np.inf, 1e-30])
    quotient, root = tk.jit(lambda a, b: ((a + 1) / b, tk.sqrt(a)), device=device)(x, y)
    assert_same(quotient.to("cpu").numpy(), (x + 1) / y)
    assert_same(root.to("cpu").numpy(), np.sqrt(x))


def test_float32_is_right_where_the_driver_would_flush_or_round_badly(on_a_lesser_device):
    on_a_lesser_device(check_subnormals, LACKS=SUBNORMALS)
    on_a_lesser_device(check_rounding, LACKS=EXACT_DIVISION)
