"""Building extensions: the cache, compile errors, and setup.py."""

import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tensor_support import python_command, raises, run_python

from tensorkiln.cpp_extension import include_paths, load, load_inline

ANSWER = "int answer() { return 42; }"
BUILD = f"""
from tensorkiln.cpp_extension import load_inline
print(load_inline("shared", {ANSWER!r}, ["answer"]).answer())
"""


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    """Counts the sources compiled. While the file `kill` exists, linking kills the process that asked."""
    log, kill, compiler = tmp_path / "log", tmp_path / "kill", tmp_path / "compiler"
    log.touch()
    compiler.write_text(f"""#!/bin/sh
case " $* " in
  *" -c "*) echo >> {shlex.quote(str(log))} ;;
  *) [ -e {shlex.quote(str(kill))} ] && kill -9 $PPID ;;
esac
exec c++ "$@"
""")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", shlex.quote(str(compiler)))
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path / "a cache #1"))
    return lambda: len(log.read_text())


def test_loading_one_leaves_llvm_hidden_from_other_packages():
    script = BUILD + "import ctypes; assert not hasattr(ctypes.CDLL(None), 'LLVMContextCreate')"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_header_is_light():
    command = ["c++", "-std=c++20", "-M", "-x", "c++", f"-I{include_paths()[0]}", "-"]
    rule = subprocess.check_output(command, input="#include <tensorkiln/extension.h>", text=True)
    names = {Path(word).name for word in rule.split()}
    assert "tensor.h" in names
    assert not names & {"Python.h", "nanobind.h", "core.h", "complex", "sstream", "functional", "algorithm"}


def test_builds_are_cached_by_content(tmp_path, compilations):
    (tmp_path / "my headers").mkdir()
    header, first, second = tmp_path / "my headers" / "value.h", tmp_path / "a.cpp", tmp_path / "b.cpp"
    header.write_text("#define VALUE 1\n")
    first.write_text('#include "value.h"\nint value() { return VALUE * SCALE; }\n')
    second.write_bytes(
        b"\xef\xbb\xbf#include <tensorkiln/extension.h>\r\nint value();\r\n"
        b'TENSORKILN_EXTENSION(m) { m.def("value", value); }'
    )

    def value(scale=1):
        return load(
            "cached", [first, second], [f"-DSCALE={scale}"], extra_include_paths=[header.parent]
        ).value()

    assert (value(), compilations()) == (1, 2)
    header.touch()
    assert (value(), compilations()) == (1, 2)
    header.write_text("#define VALUE 2\n")
    assert (value(), compilations()) == (2, 4)
    assert (value(scale=5), compilations()) == (10, 6)


def test_a_killed_build_a_race_and_a_damaged_cache(tmp_path, compilations):
    (tmp_path / "kill").touch()
    assert subprocess.run(python_command(BUILD)).returncode == -9
    (tmp_path / "kill").unlink()

    racers = [subprocess.Popen(python_command(BUILD), stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [racer.communicate(timeout=300)[0] for racer in racers] == ["42\n", "42\n"]
    assert compilations() == 2

    (library,) = tmp_path.glob("*/extensions/*/*.so")
    library.write_bytes(library.read_bytes()[:5000])
    assert (run_python(BUILD), compilations()) == ("42\n", 3)


def test_a_compile_error_shows_the_users_line():
    with raises(RuntimeError, r"broken\.cpp:2:\d+: error") as caught:
        load_inline("broken", "int f(tk::Tensor a) {\n  a.to(1, 2, 3, 4);\n}", ["f"])
    message = str(caught.value)
    assert "a.to(1, 2, 3, 4);" in message
    assert "-std=" not in message
    assert len(message.splitlines()) < 12


def test_a_missing_definition_is_named(tmp_path):
    (tmp_path / "a.cpp").write_text("int absent(int); int f() { return absent(1); }")
    with raises(RuntimeError, r"absent\(int\)"):
        load("unlinked", tmp_path / "a.cpp")


def test_a_source_without_the_macro_is_shown_the_line(tmp_path):
    (tmp_path / "a.cpp").write_text(ANSWER)
    with raises(ValueError, r"TENSORKILN_EXTENSION\(m\) \{ m.def"):
        load("bare", tmp_path / "a.cpp")


def test_a_stale_binary_is_refused_before_it_runs():
    source = """
#undef TENSORKILN_EXTENSION_VERSION
#define TENSORKILN_EXTENSION_VERSION "0"
int ran = (__builtin_trap(), 0);
"""
    with raises(RuntimeError, "built for version 0 .* has version 2"):
        load_inline("stale", source, [])


def test_bad_requests_are_refused_without_building(tmp_path, monkeypatch, compilations):
    with raises(ValueError, "identifier"):
        load_inline("../up", ANSWER, ["answer"])
    with raises(ValueError, "identifier"):
        load_inline("ok", ANSWER, ['answer", 0);'])
    with raises(FileNotFoundError, r"absent\.cpp"):
        load("ok", [tmp_path / "absent.cpp"])
    with raises(OSError, "cannot build"):
        load_inline("ok", ANSWER, ["answer"], build_directory=tmp_path / "log")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with raises(FileNotFoundError, "no-such-compiler"):
        load_inline("ok", ANSWER, ["answer"])
    assert compilations() == 0


def test_setup_py_builds_in_place_and_as_a_wheel(tmp_path):
    project = tmp_path / "project"
    (project / "pkg").mkdir(parents=True)
    (project / "pkg" / "__init__.py").touch()
    (project / "fast.cpp").write_text(
        "#include <tensorkiln/extension.h>\n"
        'TENSORKILN_EXTENSION(m) { m.def("make", [] { return tk::ones({N}); }); }'
    )
    setup = """
from setuptools import setup
from tensorkiln.cpp_extension import BuildExtension, CppExtension
setup(
    name="pkg",
    packages=["pkg"],
    ext_modules=[CppExtension("pkg.fast", ["fast.cpp"], extra_compile_args={"cxx": ["-DN=2", "-O0", "-g0"]})],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
    script_name="setup.py",
)
"""
    use = "from pkg.fast import make; print(make().tolist())"
    run_python(setup, "bdist_wheel", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert run_python(use, cwd=tmp_path / "site") == "[1.0, 1.0]\n"
    run_python(setup, "build_ext", "--inplace", cwd=project)
    assert run_python(use, cwd=project) == "[1.0, 1.0]\n"
