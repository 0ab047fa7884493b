"""`cmake --install`, and a separate project that runs saved programs with the small runtime."""

import importlib.util
import subprocess
from pathlib import Path

import numpy as np
import pytest
from small_models import parse

import tensorkiln as tk
from tensorkiln import cpp_extension

ROOT = Path(__file__).parents[2]
STRICT = "-Wall -Wextra -Wno-missing-field-initializers -pedantic -Werror"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def output(*command):
    done = run(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation, so nothing in it may know where it is."""
    folder = tmp_path_factory.mktemp("deploy")
    build = Path(cpp_extension.library_paths()[0]).parents[1]
    output("cmake", "--install", build, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "a prefix")


@pytest.fixture(scope="module")
def programs(prefix):
    build = prefix.with_name("build")
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS=-std=c99 {STRICT}"]
    output("cmake", "-G", "Ninja", "-S", ROOT / "examples/deploy", "-B", build, *options)
    output("cmake", "--build", build)
    return build


def test_the_runtime_is_small_and_needs_only_the_standard_libraries(prefix, programs):
    (runtime,) = prefix.rglob("libtensorkiln_runtime.so")
    assert runtime.stat().st_size <= 3_000_000
    lines = output("ldd", programs / "run_c").splitlines()
    loaded = {Path(line.split()[0]).name.partition(".")[0] for line in lines}
    system = {name for name in loaded if name.startswith(("linux-", "ld-linux"))}
    assert loaded - system == {"libtensorkiln_runtime", "libstdc++", "libgcc_s", "libm", "libc"}
    assert "llvm" not in output("nm", "--dynamic", runtime).lower()


def test_a_saved_program_runs_from_c_and_cpp(programs, tmp_path):
    model = parse("g (float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.float32([-2]))
    tk.compile(model).save(tmp_path / "model.kiln")
    assert output(programs / "run_c", tmp_path / "model.kiln") == "y (float32): -2 -4 -6 -8\n"
    assert "y = tensor([-2" in output(programs / "run_cpp", tmp_path / "model.kiln")


def test_only_the_full_library_opens_a_file_with_no_code(programs, tmp_path):
    tk.Graph.from_onnx(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")).save(tmp_path / "graph.kiln")
    assert output(programs / "run_with_compiler", tmp_path / "graph.kiln") == "y (float32): -1 -2 -3 -4\n"
    for program in ("run_c", "run_cpp"):
        refusal = run(programs / program, tmp_path / "graph.kiln")
        assert refusal.returncode == 1
        assert "compiler" in refusal.stderr


def test_one_extension_binary_serves_python_and_both_libraries(programs, tmp_path):
    source = (ROOT / "tests/cpp/extensions/tail.cpp").read_text().replace('"test"', '"my.domain"')
    extension = cpp_extension.load_inline("deployed_tail", source, extra_cflags=["-O0"])
    program = tk.compile(parse("g (float[n] x) => (float[m] y) { y = my.domain.Tail(x) }"))
    assert program(np.float32([1, 2])).tolist() == [2]
    program.save(tmp_path / "model.kiln")
    for name in ("run_c", "run_with_compiler"):
        assert output(programs / name, tmp_path / "model.kiln", extension.__file__) == "y (float32): 2 3 4\n"
    refusal = run(programs / "run_c", tmp_path / "model.kiln")
    assert refusal.returncode == 1
    assert "Tail" in refusal.stderr


@pytest.mark.torch
@pytest.mark.parametrize("language", [("c", "-std=c99"), ("c++", "-std=c++11")], ids=["c", "c++"])
@pytest.mark.parametrize("theirs", range(3))
def test_the_headers_go_with_dlpacks_own_in_any_order(tmp_path, language, theirs):
    headers = ["tensorkiln/c_api.h", "tensorkiln/dlpack.h"]
    headers.insert(theirs, "ATen/dlpack.h")
    source = tmp_path / "source"
    source.write_text(
        "".join(f"#include <{header}>\n" for header in headers)
        + "tk_status run(DLManagedTensorVersioned** y) { return tk_program_run(0, 0, 0, 0, y, 1); }\n"
    )
    pytorch = Path(importlib.util.find_spec("torch").origin).with_name("include")
    flags = [*STRICT.split(), "-I", ROOT / "include", "-isystem", pytorch]
    output("cc", "-x", *language, *flags, "-fsyntax-only", source)
