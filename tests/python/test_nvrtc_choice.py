"""Of several NVRTCs, the one that suits the GPU and its driver is used. All of them are stand-ins here."""

import os
import subprocess
import sys

import pytest
from onnx_text import model

DRIVER = "int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }"

# It prints its version and the architecture that it is asked for, and refuses any that it does not know.
NVRTC = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static const int known[] = {KNOWN};
enum { count = sizeof known / sizeof *known };
static const char report[] = "0 bytes spill stores";
const char* nvrtcGetErrorString(int error) { return "an error"; }
int nvrtcVersion(int* major, int* minor) { *major = MAJOR, *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* n) { *n = count; return 0; }
int nvrtcGetSupportedArchs(int* list) { memcpy(list, known, sizeof known); return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcCompileProgram(void* program, int n, const char** options) {
  const char* target = strchr(options[0], '=') + 1;
  printf("%d.%d %s", MAJOR, MINOR, target);
  for (int i = 0; i < count; ++i) if (known[i] == atoi(strchr(target, '_') + 1)) return 0;
  return 5;
}
#define PRODUCT(name, note) \
  int nvrtcGet##name##Size(void* program, size_t* size) { *size = sizeof report; return 0; } \
  int nvrtcGet##name(void* program, char* text) { printf(note); strcpy(text, report); return 0; }
PRODUCT(ProgramLog, "") PRODUCT(CUBIN, " cubin") PRODUCT(PTX, " PTX")
"""

COMPILE = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
import tensorkiln as tk
try:
    tk._core._report_for_cuda(sys.stdin.buffer.read(), int(sys.argv[2]), cache=False)
except tk.Error as error:
    print(error)
"""


def build(path, source, **macros):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = [f"-Wl,-soname,{path.name}", *(f"-D{name}={value}" for name, value in macros.items())]
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-w", *flags, "-o", path, "-xc", "-"], input=source, text=True, check=True
    )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The architectures are made up, so that no real NVRTC has a better claim."""
    root = tmp_path_factory.mktemp("cuda")
    build(root / "path/libnvrtc.so.13", NVRTC, MAJOR=13, MINOR=2, KNOWN="510,520,530")
    build(root / "path/libnvrtc.so.12", NVRTC, MAJOR=12, MINOR=1, KNOWN="500,510")
    build(root / "home/lib64/libnvrtc.so.12", NVRTC, MAJOR=12, MINOR=8, KNOWN="500,510,515,520")
    return root


@pytest.mark.parametrize(
    ("driver", "gpu", "expected"),
    [
        (13020, 510, "13.2 sm_510 cubin"),
        (13020, 500, "12.1 sm_500 cubin"),  # The newest has dropped it.
        (13020, 515, "12.8 sm_515 cubin"),
        (12040, 510, "12.1 sm_510 cubin"),  # The driver loads nothing of a later major version,
        (12040, 520, "12.8 sm_520 cubin"),  # but does load a later minor one's machine code.
        (12040, 517, "12.8 sm_515 cubin"),
        (12080, 540, "12.8 compute_520 PTX"),
        (12040, 540, "12.1 compute_510 PTX"),  # It cannot read a later one's PTX.
        (13000, 540, "12.8 compute_520 PTX"),
        (12040, 11, "cannot compile for sm_11: install an NVRTC 12 that knows the GPU"),
    ],
)
def test_the_choice(driver, gpu, expected, installed, tmp_path):
    build(tmp_path / "libcuda.so.1", DRIVER, VERSION=driver)
    printed = subprocess.check_output(
        [sys.executable, "-c", COMPILE, tmp_path / "libcuda.so.1", str(gpu)],
        input=model("g (float[4] x) => (float y) { y = Neg(x) }").SerializeToString(),
        env={**os.environ, "LD_LIBRARY_PATH": str(installed / "path"), "CUDA_HOME": str(installed / "home")},
    )
    assert expected in printed.decode()
