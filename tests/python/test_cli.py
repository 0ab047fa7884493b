"""`run`, `bench` and `compile`, the files that they write, and how a command ends."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from kiln_outsider import notes_of
from small_models import W, affine, bad_files, noise, parse, unsupported

import tensorkiln as tk

X, B = noise(3, 64), noise(3, 48)
COMMAND = [sys.executable, "-m", "tensorkiln"]


@pytest.fixture(autouse=True)
def files(cli):
    for make in (affine, unsupported):
        onnx.save(make(), f"{make.__name__}.onnx")
    for name, (content, _) in bad_files().items():
        Path(f"{name}.onnx").write_bytes(content)
    np.savez("in.npz", x=X, b=B)


def test_run_prints_and_saves_the_outputs(cli, device):
    out = cli(f"run affine.onnx -i in.npz -o result.npz --device {device}")
    saved = np.load("result.npz")
    assert list(saved) == ["z", "y"]
    np.testing.assert_allclose(saved["y"], X @ W + B, atol=1e-4)
    assert f"y: float32[3, 48] = [{saved['y'][0, 0]:.6g}, " in out
    assert "made up" not in out


@pytest.mark.parametrize("name", ["file", "a/b:0", "[red]\x1b[2J\n"])
def test_any_output_name_is_saved_and_printed_as_text(cli, name):
    model = parse("g (float[2] x) => (bfloat16[2] y) { y = Cast<to = 16>(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, "named.onnx")
    np.save("x", np.float32([1.5, -2]))
    out = cli("run named.onnx -i x=x.npy -o result.npz")
    assert out.splitlines()[0] == f"{repr(name)[1:-1]}: bfloat16[2] = [1.5, -2]"
    assert np.load("result.npz")[name].tolist() == [1.5, -2]
    assert list(cli.json("run named.onnx")["outputs"]) == [name]


def test_json_is_strict_and_alone(cli):
    text = "g (float[4] x, complex64 c, bool[0] e) => (float[4] y, complex64 c, bool[0] e) { y = Neg(x) }"
    onnx.save(parse(text), "odd.onnx")
    np.savez("odd.npz", x=np.float32([np.nan, np.inf, -np.inf, 2]), c=np.complex64(complex(1, np.nan)))
    assert cli.json("run odd.onnx -i odd.npz -o out.npz") == {
        "made_up": {"e": {"dtype": "bool", "shape": [0], "content": "ones"}},
        "outputs": {
            "y": {"dtype": "float32", "shape": [4], "first_values": ["NaN", "-Infinity", "Infinity", -2]},
            "c": {"dtype": "complex64", "shape": [], "first_values": [[1, "NaN"]]},
            "e": {"dtype": "bool", "shape": [0], "first_values": []},
        },
        "saved": "out.npz",
    }
    assert cli.attempt("run unsupported.onnx --json")[:2] == (1, "")


def test_bench(cli):
    out = cli("bench affine.onnx --runs 7 --threads 1")
    assert "7 runs on cpu, threads: 1" in out
    assert re.search(r"median +[\d.]+ [um]?s", out)


def test_bench_with_a_profile_as_json(cli, device):
    result = cli.json(f"bench affine.onnx --runs 3 --device {device} --profile")
    assert (result["runs"], result["device"]) == (3, str(device))
    assert 0 < result["seconds"]["fastest"] <= result["seconds"]["median"]
    assert "product" in result["kernels"][0]["nodes"]
    assert (result["limits"] is None) == (device.type != "cpu")
    assert len(json.loads(Path(result["saved"]).read_text())["traceEvents"]) == len(result["kernels"])


def test_every_command_takes_what_compile_saves(cli):
    assert cli.json("compile affine.onnx") == {
        "saved": "affine.kiln",
        "bytes": Path("affine.kiln").stat().st_size,
    }
    Path("affine.onnx").rename("elsewhere.onnx")
    cli("run affine.kiln -i in.npz -o result.npz")
    np.testing.assert_allclose(np.load("result.npz")["y"], X @ W + B, atol=1e-4)
    assert "load" in cli.json("bench affine.kiln --runs 1")["seconds"]
    assert cli.json("inspect affine.kiln") == cli.json("inspect elsewhere.onnx")
    assert "agrees" in cli("run affine.kiln --reference elsewhere.onnx")
    assert "--reference" in cli.error("run affine.kiln --compare")

    cli("compile affine.kiln -o fixed.kiln --shape x=5,64 --target x86-64")
    assert cli.json("run fixed.kiln")["outputs"]["y"]["shape"] == [5, 48]
    assert notes_of(Path("fixed.kiln")).target == "x86-64"


def test_a_saved_graph_runs_within_its_ranges(cli):
    graph = tk.Graph()
    graph.set_outputs(
        graph.add_operator("Neg", graph.add_input("x", ("n", "m"), ranges={"n": (3, 9), "m": (1, 4)}))
    )
    graph.save("graph.kiln")
    assert cli.json("run graph.kiln")["made_up"]["x"]["shape"] == [3, 4]
    assert cli.json("run graph.kiln --shape x=5,2")["made_up"]["x"]["shape"] == [5, 2]


def test_a_file_that_will_need_the_compiler_is_one_line_of_warning(cli):
    onnx.save(
        parse("g (float[2, 3] x, int64[1] a) => (float[] y) { [sum] y = ReduceSum(x, a) }"), "late.onnx"
    )
    status, out, err = cli.attempt("compile late.onnx --json")
    assert (status, json.loads(out)["saved"]) == (0, "late.kiln")
    assert re.fullmatch(r"tensorkiln: warning: .*'sum'.*\n", err)


@pytest.mark.parametrize(
    "command",
    [
        "run affine.onnx -o affine.onnx",
        "run affine.onnx -o link",
        "run affine.onnx -i in.npz -o ./in.npz",
        "run split.onnx -o weights",
        "run affine.onnx --reference split.onnx -o weights",
        "bench affine.onnx --profile affine.onnx",
        "compile split.onnx -o weights",
        "compile graph.kiln",
    ],
)
def test_nothing_that_is_read_is_overwritten(cli, command):
    Path("link").symlink_to("affine.onnx")
    onnx.save(affine(), "split.onnx", save_as_external_data=True, location="weights")
    tk.Graph.from_onnx("affine.onnx").save("graph.kiln")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would overwrite" in cli.error(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["run", "compile"])
def test_a_failed_write_leaves_the_old_file(command):
    Path("old").write_text("precious")
    before = set(Path().iterdir())
    done = subprocess.run(
        [*COMMAND, command, "affine.onnx", "--shape", "x=9,64", "-o", "old"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (done.returncode, done.stderr) == (1, "tensorkiln: error: cannot write 'old': File too large\n")
    assert (Path("old").read_text(), set(Path().iterdir())) == ("precious", before)


@pytest.mark.parametrize(
    ("command", "status", "parts"),
    [
        ("run absent.onnx", 1, ["absent.onnx"]),
        ("compile .", 1, ["directory"]),
        *((f"inspect {name}.onnx", 1, [f"{name}.onnx", cause]) for name, (_, cause) in bad_files().items()),
        ("bench unsupported.onnx", 1, ["Frob", "'first'", "opset 18", "Nicate", "'second'", "opset 3"]),
        ("run affine.onnx -o absent/y.npz", 1, ["cannot write 'absent/y.npz'"]),
        ("compile affine.onnx -o .", 1, ["cannot write '.'", "directory"]),
        (f"run affine.onnx -o {'long' * 99}", 1, ["too long"]),
        ("compile affine.onnx --target z80", 1, ["z80", "avx2"]),
        ("run affine.onnx --device Ascend", 1, ["Ascend", "cpu"]),
        ("run affine.onnx --shape y=1", 1, ["no input 'y'"]),
        ("run affine.onnx --shape x=1,2", 1, ["[1, 2]", "[n, 64]"]),
        ("run affine.onnx --shape x=1,64 --shape x=2,64", 1, ["given twice"]),
        (f"run affine.onnx --shape x={10**30},64", 1, ["x"]),
        ("run affine.onnx --shape x=a", 2, ["input_ids=1,128"]),
        ("run affine.onnx --tolerance nan", 2, ["--tolerance"]),
        ("bench affine.onnx --threads 0", 2, ["positive integer"]),
        ("run affine.onnx -o y.npy", 2, [".npz", "y.npy"]),
        ("run", 2, ["MODEL"]),
        ("bake", 2, ["'bake'", "inspect"]),
    ],
)
def test_a_mistake_is_one_line(cli, command, status, parts):
    line = cli.error(command, status=status)
    for part in parts:
        assert part in line


def test_a_closed_pipe_is_quiet_and_a_full_one_is_a_line():
    def inspect(stdout):
        done = subprocess.run([*COMMAND, "inspect", "affine.onnx"], stdout=stdout, stderr=subprocess.PIPE)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed, Path("/dev/full").open("wb") as full:
        assert inspect(closed) == (-signal.SIGPIPE, b"")
        assert inspect(full) == (1, b"tensorkiln: error: cannot write to stdout: No space left on device\n")


def test_ctrl_c_is_quiet_and_leaves_no_file():
    before = set(Path().iterdir())
    with subprocess.Popen(
        [*COMMAND, "bench", "affine.onnx", "--runs", str(10**9), "--profile"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline().startswith(b"made up")
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
    assert set(Path().iterdir()) == before


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "wb") as stderr:
        command = [*COMMAND, "run", "affine.onnx", "--json"]
        out = subprocess.check_output(command, stderr=stderr, env={**os.environ, "TERM": "xterm"})
        stderr.write(b"end")
        stderr.flush()
        shown = b""
        while not shown.endswith(b"end"):
            shown += terminal.read(4096)
    assert b"Compiling: " in shown
    assert list(json.loads(out)["outputs"]) == ["z", "y"]
