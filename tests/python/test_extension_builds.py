"""Building extensions: the cache, compile errors, and setup.py."""

import os
import shlex
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tensor_support import python_command, raises, run_python

from tensorkiln import _core
from tensorkiln.cpp_extension import _cache, _compiler, include_paths, load, load_inline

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


@pytest.fixture(scope="module")
def answer_library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("answer")
    return Path(load_inline("answer", ANSWER, ["answer"], build_directory=directory).__file__).read_bytes()


@pytest.fixture
def built(answer_library, monkeypatch):
    """Loads an extension, and says whether it had to be built, which here takes no time."""
    builds = []

    def build(_recipe, scratch, _verbose):
        builds.append(scratch / "library.so")
        builds[-1].write_bytes(answer_library)
        return builds[-1], set()

    def built(name="answer", **options):
        builds.clear()
        assert load_inline(name, ANSWER, ["answer"], **options).answer() == 42
        return bool(builds)

    monkeypatch.setattr(_compiler, "build", build)
    return built


def test_the_cache_is_private_whatever_the_umask(tmp_path, built):
    before = os.umask(0)
    try:
        assert built()
    finally:
        os.umask(before)
    paths = [*tmp_path.glob("a cache*"), *tmp_path.glob("a cache*/**/*")]
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths} == {
        (True, 0o700),
        (False, 0o600),
    }


@pytest.mark.parametrize("pattern", ["*/extensions", "*/extensions/*", "*/*/*/*.so", "*/*/*/record*"])
@pytest.mark.parametrize("change", ["writable", "link", "owner"])
def test_what_another_user_could_have_written_is_built_again(tmp_path, built, pattern, change):
    assert (built(), built()) == (True, False)
    (path,) = tmp_path.glob(pattern)
    if change == "writable":
        path.chmod(0o720)
    elif change == "link":
        path.symlink_to(path.rename(tmp_path / "moved"))
    elif os.geteuid() == 0:
        os.chown(path, 12345, 12345)
    else:
        pytest.skip("only root can give a file to another user")
    assert (built(), built()) == (True, False)


@pytest.mark.parametrize("way", ["flag", "CXX", "wrapper", "file"])
def test_a_native_build_serves_only_its_own_cpu(tmp_path, monkeypatch, built, way):
    (tmp_path / "flags").write_text("-march=native")
    flags = {"flag": ["-mtune=native"], "file": [f"@{tmp_path / 'flags'}"]}.get(way)
    if way == "CXX":
        monkeypatch.setenv("CXX", "c++ -march=native")
    if way == "wrapper":
        (tmp_path / "compiler").write_text('#!/bin/sh\nexec c++ -march=native "$@"')
    results = []
    for cpu in b"one", b"another", b"one", b"another":
        monkeypatch.setattr(_core, "_cpu_identity", lambda cpu=cpu: cpu)
        results.append(built(extra_cflags=flags))
    assert results == [True, True, False, False]


def test_a_portable_build_serves_any_cpu(monkeypatch, built):
    assert built()
    monkeypatch.setattr(_core, "_cpu_identity", lambda: b"another")
    assert not built()


def test_old_builds_make_room(tmp_path, built):
    assert (built("old"), built("recent")) == (True, True)
    (old,) = tmp_path.glob("*/extensions/old-*")
    os.truncate(next(old.glob("*.so")), _cache.MOST_BYTES)
    for file in old.iterdir():
        os.utime(file, (1, 2 if file.suffix == ".so" else 1))
    assert (built("new"), built("recent"), old.exists()) == (True, False, False)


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
