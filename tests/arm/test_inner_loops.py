"""Emulation says nothing of speed, so the products' inner loops go through LLVM's model of two Arm cores."""

import re
import subprocess

import numpy as np
import pytest

import tensorkiln as tk

# How many multiplications of a whole vector each core starts in a cycle.
PEAKS = {"neoverse-n1": 2, "neoverse-v1": 4}
ITERATIONS = 200


def inner_loop(assembly, mnemonic):
    """Of the loops with no branch inside, that which has the most such instructions."""
    loops = re.findall(
        r"^(\.LBB\w+):.*\n((?:\t(?!b\.|b\t|[ct]bn?z).*\n|//.*\n| .*\n)+)\t.*\1$", assembly, re.M
    )
    return max((body for _, body in loops), key=lambda body: body.count(mnemonic))


@pytest.mark.parametrize("cpu", PEAKS)
@pytest.mark.parametrize(("precision", "mnemonic"), [(None, "\tfmla\t"), ("int8", "dot\t")])
def test_a_product_is_within_a_tenth_of_the_peak(cpu, precision, mnemonic, monkeypatch, capfd, tmp_path):
    weights = tk.asarray(np.random.default_rng(0).standard_normal((768, 768), "float32"))
    product = tk.jit(lambda x: x @ weights, precision=precision, cache=False)
    program = product.compile(tk.TensorDesc((128, 768), "float32"))
    monkeypatch.setenv("TENSORKILN_DUMP", "asm")
    program.save(tmp_path / "product.kiln", target="neon-dot")
    loop = inner_loop(capfd.readouterr().err, mnemonic)
    assert "[sp" not in loop, "a register is spilled"

    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    cycles = int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS
    share = loop.count(mnemonic) / PEAKS[cpu] / cycles
    print(f"{share:.0%}")
    assert share >= 0.9, loop
