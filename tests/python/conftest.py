import os
import signal

import pytest
from cli_support import CommandLine

import tensorkiln as tk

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
