"""Each way in, from the installed package."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).parents[2]

OURS = """
import numpy as np, tensorkiln as tk
assert tk.compile("model.onnx", cache=False)(np.float32([-1, 2])).tolist() == [0, 4]
"""
# All but ONNX Runtime and onnx carry an LLVM of their own, and those two a protobuf.
PEERS = {
    "numba": "import numba; assert numba.njit(lambda x: x + 1)(1) == 2",
    "onnx": "import onnx; onnx.checker.check_model('model.onnx')",
    "onnxruntime": "import onnxruntime; assert onnxruntime.InferenceSession('model.onnx').get_inputs()",
    "torch": "import torch; assert torch.ones(2).sum() == 2",
    "triton": "from triton._C.libtriton import llvm; llvm.init_targets()",
}


@pytest.fixture(scope="module", autouse=True)
def model(installed):
    text = """<ir_version: 9, opset_import: ["": 18]>
    g (float[n] x) => (float[n] y) { twice = Add(x, x)  y = Relu(twice) }"""
    onnx.save(onnx.parser.parse_model(text), installed.folder / "model.onnx")


def test_the_readme_runs(installed):
    origin = installed.run("python", "-c", "import tensorkiln as tk; print(tk.__file__)", peers=True)
    assert Path(origin).is_relative_to(installed.site)
    docs = ROOT / "tests/python/test_docs.py"
    installed.run("python", "-m", "pytest", docs, "-k", "README", peers=True)


def test_the_command_line(installed):
    np.save(installed.folder / "x.npy", np.float32([-1, 2]))
    installed.run("tensorkiln", "run", "model.onnx", "-i", "x=x.npy", "-o", "out.npz")
    assert np.load(installed.folder / "out.npz")["y"].tolist() == [0, 4]


def test_chat(installed):
    folder = installed.folder / "decoder"
    script = """
import pathlib, sys
sys.path.append(sys.argv[1])
import small_decoders
small_decoders.write_folder(pathlib.Path(sys.argv[2]))
"""
    installed.run("python", "-c", script, ROOT / "tests/python", folder, peers=True)
    reply = installed.run("tensorkiln", "chat", folder, "--max-tokens", "6", "--json", "hello")
    assert json.loads(reply)["turns"][0]["tokens"] == 6


def test_load_inline(installed):
    script = """
import numpy as np
from tensorkiln.cpp_extension import load_inline
module = load_inline("inline", "float get(tk::Tensor a, int i, int j) { return a[i][j]; }", ["get"])
try:
    module.get(np.eye(2), 2, 0)
except IndexError:
    print(module.get(np.eye(2), 1, 1))
"""
    assert installed.run("python", "-c", script) == "1.0\n"


@pytest.mark.parametrize("ours_first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("peer", PEERS)
def test_either_order_of_import(installed, peer, ours_first):
    if peer in ("torch", "triton") and importlib.util.find_spec(peer) is None:
        pytest.skip("./dev test --all installs it")
    first, second = (OURS, PEERS[peer]) if ours_first else (PEERS[peer], OURS)
    installed.run("python", "-c", "\n".join([first, second, first]), peers=True)


def test_the_pages_of_llvm_are_given_back(installed):
    script = """
import re, numpy as np, tensorkiln as tk
def resident():
    code = r" r-xp .*/libtensorkiln.so\\n(?:.*\\n)*?Rss: *(\\d+) kB"
    return int(re.search(code, open("/proc/self/smaps").read())[1])
def compile_with_weights(rows):
    weights = tk.ones((rows, 1024))
    tk.jit(lambda x: x @ weights)(np.ones((4, rows), np.float32))
    return resident()
print(resident(), compile_with_weights(16), compile_with_weights(8192))
"""
    after_import, after_small, after_large = map(int, installed.run("python", "-c", script).split())
    assert after_import < after_small / 2
    assert after_large < after_small / 2


def test_the_small_runtime_runs_what_the_package_saves(installed):
    script = """
import tensorkiln as tk, tensorkiln.cpp_extension
tk.compile("model.onnx").save("model.kiln")
print(*tk.cpp_extension.library_paths(), end="")
"""
    prefix = installed.run("python", "-c", script)
    installed.run("cmake", "-S", ROOT / "examples/deploy", "-B", "deploy", f"-DCMAKE_PREFIX_PATH={prefix}")
    installed.run("cmake", "--build", "deploy", "--target", "run_c")
    assert installed.run("deploy/run_c", "model.kiln") == "y (float32): 2 4 6 8\n"
