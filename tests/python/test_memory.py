"""What a compiled model keeps in memory."""

import subprocess
import sys

import onnx
import pytest
from onnx_text import model, noise

SCRIPT = """
import sys, tensorkiln as tk
program = tk.compile(sys.argv[1], cache=False)
resident, path = {}, ""
for words in map(str.split, open("/proc/self/smaps")):
    if not words[0].endswith(":"):
        path = words[-1] if "x" in words[1] or words[-1] == sys.argv[1] else ""
    elif words[0] == "Rss:":
        resident[path] = resident.get(path, 0) + int(words[1])
assert sys.argv[1] not in resident
print(*(size for path, size in resident.items() if "libLLVM" in path))
"""


def test_neither_the_file_nor_llvm_stays_resident(tmp_path):
    text = "g (float[n, 1024] x) => (float[n, 1024] y) { y = MatMul(x, w) }"
    onnx.save(model(text, w=noise(1024, 1024)), tmp_path / "model.onnx")
    kilobytes = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "model.onnx"]).split()
    if not kilobytes:
        pytest.skip("LLVM is linked statically")
    assert int(kilobytes[0]) < 8192
