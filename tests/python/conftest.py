import os
import shlex
import signal
import subprocess
import sys

import pytest
from cli_support import CommandLine

import tensorkiln as tk
from tensorkiln import cpp_extension

# ONNX Runtime's official builds report to their maker unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def own_cache_directory(tmp_path_factory):
    """The tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def present(name):
    try:
        return tk.Device(name)
    except ValueError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=["cpu", "opencl", "cuda"])
def device(request):
    """Each kind of device that is here. `-k cuda` picks one."""
    return present(request.param)


@pytest.fixture(scope="session", params=["opencl", "cuda"])
def accelerator(request):
    """The same, but for the CPU."""
    return present(request.param)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command line, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    handler, threads = signal.getsignal(signal.SIGPIPE), tk.get_num_threads()
    yield CommandLine(capsys)
    signal.signal(signal.SIGPIPE, handler)
    tk.set_num_threads(threads)


@pytest.fixture(scope="session")
def shell(tmp_path_factory):
    """Runs a script in which `tensorkiln` and `python` are those under test, and gives its stdout."""
    folder = tmp_path_factory.mktemp("bin")
    for name, arguments in ("python", ""), ("tensorkiln", "-m tensorkiln"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (folder / name).chmod(0o755)

    def run(script):
        environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
        return subprocess.check_output(["bash", "-euo", "pipefail", "-c", script], env=environment, text=True)

    return run


@pytest.fixture(scope="session")
def build_cpp(tmp_path_factory):
    """Builds a program against the library, and gives its path."""

    def build(source):
        program = tmp_path_factory.mktemp("program") / source.stem
        (include,), (library,) = cpp_extension.include_paths(), cpp_extension.library_paths()
        flags = ["-std=c++20", f"-I{include}", f"-L{library}", f"-Wl,-rpath,{library}", "-ltensorkiln"]
        subprocess.run(["c++", source, *flags, "-o", program], check=True)
        return program

    return build


@pytest.fixture(scope="session")
def encoder_file(tmp_path_factory):
    """A small ONNX model with BERT's inputs and output."""
    from examples import small_encoder

    return small_encoder.save(tmp_path_factory.mktemp("encoder"))
