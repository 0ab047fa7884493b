"""Programs that this machine saves give its results on the small runtime for AArch64, under QEMU."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkiln as tk
from bench import corpus
from examples import small_encoder
from tensorkiln import _core

BUILD = Path(__file__).parents[2] / "build"
MACHINES = [("neon", "cortex-a53", 4096), ("neon-dot", "neoverse-n1", 16384), ("neon", "neoverse-n1", 65536)]
RNG = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def codes(*shape, dtype):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def product_with(weights):
    return lambda x: tk.tanh(x @ tk.asarray(weights))


def convolutions(*layers):
    def apply(x):
        for weights, groups in layers:
            x = tk.maximum(
                tk.op("Conv", x, tk.asarray(weights), pads=[weights.shape[-1] // 2] * 4, group=groups), 0
            )
        return x

    return apply


BLOCK = convolutions((normal(256, 4, 1, 1), 1), (normal(256, 1, 3, 3), 256), (normal(8, 256, 1, 1), 1))
CODES = codes(200, 52, dtype="int8")
# A function, its arguments, and the precision to compile it at.
CASES = {
    "math": (lambda x: tk.exp(x) + tk.sin(x) * tk.erf(x), [normal(1001)], None),
    "float64": (product_with(normal(70, 33, dtype="float64")), [normal(19, 70, dtype="float64")], None),
    "float16": (lambda x, y: tk.astype(x * y, "bfloat16"), [normal(99, dtype="float16")] * 2, None),
    "int64": (
        lambda x: tk.astype(tk.astype(x, "float32"), "int64"),
        [2**53 + 2**29 + np.arange(-8, 9)],
        None,
    ),
    "transpose": (lambda x: x.T + 1, [normal(67, 131)], None),
    "few channels": (lambda x: x.sum(-1), [normal(500, 3)], None),
    "sums": (lambda x: (x.sum(0), tk.argmax(x, axis=1)), [normal(70, 300)], None),
    "softmax": (lambda x: tk.softmax(x, axis=-1), [normal(40, 300)], None),
    "running": (lambda x: tk.cumulative_sum(x, axis=1), [normal(5, 300)], None),
    "product": (product_with(normal(200, 52) / 9), [normal(37, 200)], None),
    "attention": (
        lambda q, k, v: tk.softmax(q @ k.mT / 8, axis=-1) @ v,
        [normal(2, 300, 64) for _ in "qkv"],
        None,
    ),
    "winograd": (convolutions((normal(64, 64, 3, 3), 1)), [normal(1, 64, 28, 28)], None),
    "depthwise": (BLOCK, [normal(4, 4, 70, 61)], None),
    "fourier": (tk.fft.rfft, [normal(3, 96)], None),
    "sort": (tk.sort, [normal(3, 500)], None),
    "bytes": (lambda x: tk.op("MatMulInteger", x, tk.asarray(CODES)), [codes(37, 200, dtype="uint8")], None),
    "int8": (product_with(normal(256, 128) / 9), [normal(37, 256)], "int8"),
}


def compile_case(name):
    function, inputs, precision = CASES[name]
    return tk.jit(function, precision=precision).compile(*inputs), inputs


def check(program, inputs, machine, folder, tolerance=1e-5):
    """Integers are the same, and floats differ by the order of their sums."""
    target, cpu, page = machine
    program.save(folder / "program.kiln", target=target)
    for i, x in enumerate(inputs):
        x.tofile(folder / f"input{i}")
    emulator = ["qemu-aarch64", "-L", BUILD / "arm-root", "-cpu", cpu, "-p", str(page)]
    subprocess.run([*emulator, BUILD / "arm-runtime/tests/arm/run_saved", folder], check=True)
    for i, result in enumerate(program.run(dict(zip(program.inputs, inputs, strict=True))).values()):
        expected = result.numpy()
        actual = np.fromfile(folder / f"output{i}", expected.dtype).reshape(expected.shape)
        if expected.dtype.kind in "fc":
            assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)
        else:
            assert actual.tobytes() == expected.tobytes()


@pytest.fixture(params=MACHINES, ids=str)
def machine(request):
    return request.param


@pytest.mark.parametrize("name", CASES)
def test_a_function(name, machine, tmp_path):
    check(*compile_case(name), machine, tmp_path)


def test_the_functions_reach_the_main_templates():
    steps = [step for name in CASES for step in _core._report(compile_case(name)[0])["steps"]]
    used = {use["name"] for step in steps for use in step.get("templates", [])}
    of_devices = {"reduction_in_thread", "reduction_in_group", "row_subgroups"}
    assert set(_core._template_names()) - used - of_devices <= {
        "empty",
        "siblings",
        "shortcut",
    }


def test_an_encoder(machine, tmp_path):
    ids = np.array([small_encoder.tokenize("the quick brown fox jumps over the lazy dog")])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    program = tk.compile(small_encoder.save(tmp_path), shapes=dict.fromkeys(feed, ids.shape))
    check(program, [feed[name] for name in program.inputs], machine, tmp_path)


@pytest.mark.models
@pytest.mark.parametrize("name", ["minilm", "mobilenet_v2", "minilm-dynamic", "mobilenet_v2-qdq"])
def test_a_model(name, machine, tmp_path):
    """In a quantised one, a float that differs in its last bit may get the next code."""
    is_quantised = name in corpus.QUANTISED
    model = (corpus.load_quantised if is_quantised else corpus.load)(name, corpus.default_folder())
    program = tk.compile(model.path, shapes={port: x.shape for port, x in model.inputs.items()})
    distance = corpus.relative_error(program(**model.inputs).numpy(), model.expected)
    inputs = [model.inputs[port] for port in program.inputs]
    check(program, inputs, machine, tmp_path, distance if is_quantised else corpus.TOLERANCE)
