"""The package that `./dev arm` installs for AArch64 gives this machine's results, under QEMU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from bench import corpus, recipes
from examples import small_encoder

manual, small_decoders = map(recipes.from_tests, ("manual", "small_decoders"))
BUILD = Path(__file__).parents[2] / "build"


@pytest.fixture(params=["cortex-a53", "neoverse-n1"])
def on_both(request, tmp_path):
    """Runs a script that sets `results`, and gives each of them as it is on Arm and here."""
    root = BUILD / "arm-root"
    emulated = ["qemu-aarch64", "-L", root, "-cpu", request.param, root / "usr/bin/python3"]
    variables = {**os.environ, "TENSORKILN_CACHE_DIR": str(tmp_path / "cache")}

    def results_of(python, script, **more):
        saving = "\nimport numpy, platform; numpy.savez('results', platform.machine(), *results)"
        subprocess.run([*python, "-c", script + saving], cwd=tmp_path, env=variables | more, check=True)
        return list(np.load(tmp_path / "results.npz").values())

    def run(script):
        machine, *on_arm = results_of(emulated, script, PYTHONPATH=str(BUILD / "arm-site"))
        assert machine == "aarch64"
        return zip(on_arm, results_of([sys.executable], script)[1:], strict=True)

    return run


def test_the_readme(on_both, tmp_path):
    (tmp_path / "encoder").mkdir()
    shutil.copy(small_encoder.save(tmp_path / "encoder"), tmp_path / "model.onnx")
    blocks = [block.body for block in manual.blocks(manual.ROOT / "README.md") if block.language == "python"]
    [(on_arm, here)] = on_both("\n".join([*blocks, "results = [hidden]"]))
    assert corpus.relative_error(on_arm, here) < 1e-5


@pytest.mark.parametrize("kind", ["F32", "Q8_0", "Q4_0"])
def test_a_language_model(kind, on_both, tmp_path):
    """Where activations are rounded to bytes, a float that differs in its last bit may get the next code."""
    tensors = small_decoders.by_gguf_names(small_decoders.llama_weights())
    stored = gguf.GGMLQuantizationType[kind]
    tensors |= {name: (gguf.quantize(it, stored), stored) for name, it in tensors.items() if it.ndim == 2}
    small_decoders.write_gguf(tmp_path / "model.gguf", tensors)
    logits, tokens = on_both("""
from tensorkiln import llm
model = llm.load("model.gguf")
reply = model.chat([{"role": "user", "content": "hello"}], 12)
"".join(reply)
results = model.session().feed(list(range(2, 40))).numpy(), reply.tokens
""")
    assert corpus.relative_error(*logits) < (1e-5 if kind == "F32" else 1e-2)
    np.testing.assert_array_equal(*tokens)


def test_products_that_share_their_loops(on_both):
    for on_arm, here in on_both("""
import numpy as np, tensorkiln as tk
rng = np.random.default_rng(0)
weights = [tk.asarray(rng.integers(-9, 9, (140 - 4 * i, 40), np.int8)) for i in range(16)]
products = tk.jit(lambda x: [tk.op("MatMulInteger", x[:, : len(w)], w) for w in weights])
program = products.compile(tk.TensorDesc(("n", 140), "uint8"))
results = [y.numpy() for y in program(rng.integers(0, 255, (13, 140), np.uint8))]
"""):
        np.testing.assert_array_equal(on_arm, here)
