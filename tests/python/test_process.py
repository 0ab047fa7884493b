"""Exiting and forking while other threads compile. The tests in tests/cpp/core set the order of events."""

import re
import subprocess
from pathlib import Path

import onnx
import pytest
from onnx_text import model
from tensor_support import run_python

from tensorkiln import cpp_extension


@pytest.fixture
def path(tmp_path):
    text = "g (float[n, 8] x, float[8, 8] w) => (float y) { p = MatMul(x, w) y = Softmax(p) }"
    onnx.save(model(text), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_no_static_variable_has_a_guard_that_a_child_could_inherit():
    """`lazy` in os/fork.h takes their place. A child uses no driver, and a thread's own are not shared."""
    library = Path(cpp_extension.library_paths()[0], "libtensorkiln.so")
    symbols = subprocess.check_output(["readelf", "--syms", "--wide", "--demangle", library], text=True)
    guarded = re.findall(r" OBJECT .* guard variable for (tensorkiln::.*\(.*)", symbols)
    assert [name for name in guarded if not name.startswith("tensorkiln::drivers::")] == []


EXIT = """
import threading
compiling = threading.Event()

def compile_for_ever():
    from tensorkiln import _core
    report = lambda phase, *_: phase == "reading" or compiling.set()
    while True:
        _core._compile(sys.argv[1].encode(), is_path=True, progress=report, cache=False)

for _ in range(3):
    threading.Thread(target=compile_for_ever, daemon=True).start()
print(compiling.wait())
"""


@pytest.mark.parametrize("first", ["import tensorkiln", ""], ids=["imported by main", "by another thread"])
def test_python_exits_while_threads_compile(path, first):
    assert run_python(first + EXIT, path) == "True\n"


THREADS = """
#include <tensorkiln/program.h>
#include <atomic>
#include <thread>

std::atomic<int> compiled;
const char* path;

void compile() {
  tensorkiln::compile(path, {.cache = false});
  ++compiled;
}

// It is older than LLVM's own static objects, so it is destroyed after them.
struct Last {
  ~Last() { std::thread(compile).join(); }
} last;

int main(int, char** arguments) {
  path = arguments[1];
  std::thread([] { for (;;) compile(); }).detach();
  while (compiled == 0) std::this_thread::yield();
}
"""


def test_a_cpp_program_exits_while_threads_compile_and_may_join_them(path, build_cpp):
    path.with_suffix(".cpp").write_text(THREADS)
    assert subprocess.run([build_cpp(path.with_suffix(".cpp")), path], timeout=120).returncode == 0


FORK = """
import os, signal, threading, time, warnings
import tensorkiln as tk
warnings.simplefilter("ignore")

def work():
    program = tk.compile(sys.argv[1], cache=False)
    return tk.sum(program(tk.ones((1, 8), "float32"), tk.ones((8, 8), "float32"))).item()

threading.Thread(target=work).start()
children = []
for step in range(6):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(work() != 1)
    children.append(child)
    time.sleep(0.0003 * 2**step)
print({os.waitpid(child, 0)[1] for child in children})
"""


def test_children_forked_during_the_first_compile_can_compile(path):
    assert run_python(FORK, path) == "{0}\n"
