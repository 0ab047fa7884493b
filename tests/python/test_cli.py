import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import TABLE, W, affine, bad_files, embedding, noise, parse, unsupported

from tensorkiln._cli import main

X, B = noise(3, 64), noise(3, 48)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder of models and arrays. Gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    for make in (affine, embedding, unsupported):
        onnx.save(make(), f"{make.__name__}.onnx")
    for name, (content, _) in bad_files().items():
        Path(f"{name}.onnx").write_bytes(content)
    arrays = {
        "x": X,
        "b": B,
        "doubles": X.astype(float),
        "row": X[0],
        "ids": np.array([[1, 2, 9], [0, 5, 5]]),
    }
    for name, array in arrays.items():
        np.save(name, array)
    np.save("objects", np.array([{}]))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-8])

    def run(command):
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    handler = signal.getsignal(signal.SIGPIPE)
    yield run
    signal.signal(signal.SIGPIPE, handler)


def test_run_prints_and_saves_the_outputs(cli):
    status, out, err = cli("run affine.onnx -i x=x.npy -i b=b.npy -o result.npz")
    assert (status, err) == (0, "")
    saved = np.load("result.npz")
    assert list(saved) == ["z", "y"]
    np.testing.assert_allclose(saved["y"], X @ W + B, atol=1e-4)
    assert f"y: float32[3, 48] = [{saved['y'][0, 0]:.6g}, " in out
    assert "made up" not in out


def test_made_up_inputs_are_announced_and_valid(cli):
    status, out, _ = cli("run embedding.onnx")
    assert status == 0
    assert "made up input 'input_ids': int64[1, 16], zeros" in out
    assert "made up input 'attention_mask': int64[1, 16], ones" in out


def test_made_up_inputs_take_their_sizes_from_the_others(cli):
    assert "'attention_mask': int64[2, 3]" in cli("run embedding.onnx -i input_ids=ids.npy -o y.npz")[1]
    np.testing.assert_array_equal(np.load("y.npz")["y"], TABLE[np.load("ids.npy")])
    assert "'attention_mask': int64[4, 7]" in cli("run embedding.onnx --shape input_ids=4,7")[1]


@pytest.mark.parametrize("name", ["file", "a/b:0", "[red]\x1b[2J\n"])
def test_any_output_name_is_saved_and_printed_as_text(cli, name):
    model = parse("g (float[2] x) => (bfloat16[2] y) { y = Cast<to = 16>(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, "named.onnx")
    np.save("pair", np.float32([1.5, -2]))
    _, out, _ = cli("run named.onnx -i x=pair.npy -o result.npz")
    assert out.splitlines()[0] == f"{repr(name)[1:-1]}: bfloat16[2] = [1.5, -2]"
    assert np.load("result.npz")[name].tolist() == [1.5, -2]


def test_bench(cli):
    status, out, _ = cli("bench affine.onnx --runs 7")
    assert status == 0
    assert "7 runs" in out
    assert re.search(r"median +[\d.]+ [um]?s", out)


def test_inspect(cli):
    status, out, _ = cli("inspect affine.onnx")
    assert status == 0
    assert out.startswith(
        "inputs:\n  x  float32[n, 64]\n  b  float32[n, 48]\noutputs:\n  z  float32[n, 48]\n"
    )
    assert "product" in out


@pytest.mark.parametrize(
    ("command", "status", "parts"),
    [
        ("run absent.onnx", 1, ["absent.onnx"]),
        *((f"inspect {name}.onnx", 1, [f"{name}.onnx", cause]) for name, (_, cause) in bad_files().items()),
        ("bench unsupported.onnx", 1, ["Frob", "'first'", "opset 18", "Nicate", "'second'", "opset 3"]),
        ("run affine.onnx -i X=x.npy", 1, ["no input named 'X'", "'x' (f32[n, 64])"]),
        ("run affine.onnx -i x=doubles.npy", 1, ["input 'x' has dtype float64, expected float32"]),
        ("run affine.onnx -i x=row.npy", 1, ["input 'x' has rank 1", "expected rank 2"]),
        ("run affine.onnx -i x=b.npy", 1, ["input 'x' has shape [3, 48], expected [n, 64]"]),
        ("run affine.onnx -i x=absent.npy", 1, ["input 'x'", "absent.npy", "No such file"]),
        ("run affine.onnx -i x=text.onnx", 1, ["'text.onnx' is not a .npy file"]),
        ("run affine.onnx -i x=short.npy", 1, ["'short.npy' is not a .npy file"]),
        ("run affine.onnx -i x=objects.npy", 1, ["'objects.npy' is not a .npy file of numbers"]),
        ("run affine.onnx -i x=x.npy -i x=b.npy", 1, ["input 'x' is given twice"]),
        ("run affine.onnx -o absent/y.npz", 1, ["cannot write 'absent/y.npz'"]),
        ("run affine.onnx -i x.npy", 2, ["expected NAME=FILE.npy"]),
        ("run affine.onnx --shape x=a", 2, ["input_ids=1,128"]),
        ("bench affine.onnx --threads 0", 2, ["positive integer"]),
        ("run", 2, ["MODEL"]),
        ("bake", 2, ["'bake'", "inspect"]),
    ],
)
def test_a_mistake_is_one_line(cli, command, status, parts):
    actual, _, err = cli(command)
    assert actual == status
    assert re.fullmatch(r"tensorkiln: error: .*\n", err)
    for part in parts:
        assert part in err


def test_a_terminal_gets_a_progress_bar(cli):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "wb") as stderr:
        command = [sys.executable, "-m", "tensorkiln", "inspect", "affine.onnx"]
        out = subprocess.check_output(command, stderr=stderr, env={**os.environ, "TERM": "xterm"})
        stderr.write(b"end")
        stderr.flush()
        shown = b""
        while not shown.endswith(b"end"):
            shown += terminal.read(4096)
    assert b"Compiling: " in shown
    assert out.startswith(b"inputs:")
