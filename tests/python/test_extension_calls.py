"""Calling an extension: arguments, results and exceptions. One build serves them all."""

import threading
import weakref

import numpy as np
import pytest
from tensor_support import DTYPES, raises

import tensorkiln as tk
from tensorkiln.cpp_extension import load_inline

SOURCE = r"""
#include <atomic>
#include <complex>
#include <thread>

float get(tk::Tensor a, int i, int j) { return a[i][j]; }
void set(tk::Tensor& a, int i, double value) noexcept(false) { a[i] = value; }
using Pairs = std::vector<std::pair<uint8_t, float>>;
using Nested = std::tuple<bool, std::string, Pairs, std::optional<tk::DType>>;
void fail(std::string_view how) {
  if (how == "range") std::vector<int>().at(0);
  if (how == "argument") throw std::invalid_argument("not \xff text");
  if (how == "overflow") throw std::overflow_error("too much");
  if (how == "memory") throw std::bad_alloc();
  if (how == "int") throw 3;
  TENSORKILN_CHECK(how != "check", "got ", how);
  tk::parallel_for(0, 100, 1, [](auto, auto) { throw std::runtime_error("in a worker"); });
}

tk::Tensor kept;
std::atomic<int> arrived;

TENSORKILN_EXTENSION(m) {
  m.def("get", get, "Reads one element.").def("set", set).def("fail", fail);
  m.def("echo", [](const Nested& value) { return value; });
  m.def("rows", [](std::vector<tk::Tensor> a) { return std::vector<tk::Tensor>{a[0][0], a[1][1], {}}; });
  m.def("negate", [](std::complex<double> z, uint64_t n) { return std::tuple(-z, n); });
  m.def("first", [](tk::Tensor a) { return a.accessor<float, 1>()[0]; });
  m.def("count", [calls = 0]() mutable { return ++calls; });
  m.def("keep", [](tk::Tensor a) { kept = a; });
  m.def("drop_on_another_thread", [] { std::thread([] { kept = {}; }).join(); });
  m.def("meet", [] { for (++arrived; arrived < 2;) std::this_thread::yield(); return true; });
}
"""


@pytest.fixture(scope="module")
def ext(tmp_path_factory):
    flags = ["-O0 -Wall -Wextra -Wpedantic -Wshadow -Werror"]
    return load_inline("calls", SOURCE, extra_cflags=flags, build_directory=tmp_path_factory.mktemp("build"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_element_converts_from_any_dtype(ext, dtype):
    array = np.array([[0, 1], [0, 0]], dtype)
    assert ext.get(array, 0, 1) == ext.get(tk.from_numpy(array).T, -1, np.int8(0)) == 1.0


def test_arrays_are_not_copied(ext):
    array = np.zeros((2, 2), "int16")
    assert ext.set(array.T, 1, 7) is None
    first, second, nothing = ext.rows([array, tk.from_numpy(array)])
    first[0] = 1
    assert (array.tolist(), second.tolist(), nothing) == ([[1, 7], [0, 7]], [0, 7], None)


def test_values_go_there_and_back(ext):
    assert ext.echo([True, "é\0", ((255, 1), [0, 0.5]), "int8"]) == (
        True,
        "é\0",
        [(255, 1), (0, 0.5)],
        tk.int8,
    )
    assert ext.echo((np.False_, "", [], None)) == (False, "", [], None)
    assert ext.negate(1j, 2**64 - 1) == (-1j, 2**64 - 1)
    assert [ext.count(), ext.count()] == [1, 2]
    assert "Reads one element." in ext.get.__doc__


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, a: m.get(a, 2, 0), IndexError, "index 2 is out of range"),
        (lambda m, a: m.get(a[None], 0, 0), ValueError, "one element"),
        (lambda m, a: m.get(a + np.float64(1e300), 0, 0), OverflowError, "float32"),
        (lambda m, a: m.set(a, 0, 256), OverflowError, "uint8"),
        (lambda m, a: m.set(np.broadcast_to(a, a.shape), 0, 1), ValueError, "read-only"),
        (lambda m, a: m.set(a.view(">u2"), 0, 1), ValueError, "read-only"),
        (lambda m, a: m.first(a[0]), TypeError, "has dtype uint8"),
        (lambda m, a: m.get(a, 0), TypeError, r"get\(\) takes 3 arguments, got 2"),
        (lambda m, a: m.get(a, 0, j=0), TypeError, "keyword"),
        (lambda m, a: m.get(None, 0, 0), TypeError, r"get\(\): argument 1: expected a tk.Tensor"),
        (lambda m, a: m.get(a, 0.0, 0), TypeError, "argument 2: expected an integer, got float"),
        (lambda m, a: m.get(a, 0, 2**31), OverflowError, "argument 3: .* int32"),
        (lambda m, a: m.echo((1, "", [], None)), TypeError, r"argument 1\[0\]: expected a bool"),
        (
            lambda m, a: m.echo((True, "", [(0, 0), (-1, 0)], None)),
            OverflowError,
            r"argument 1\[2\]\[1\]\[0\]",
        ),
        (lambda m, a: m.echo((True,)), TypeError, "expected 4 items"),
        (lambda m, a: m.fail("range"), IndexError, "vector"),
        (lambda m, a: m.fail("argument"), ValueError, "not .xff text"),
        (lambda m, a: m.fail("overflow"), OverflowError, "too much"),
        (lambda m, a: m.fail("memory"), MemoryError, "bad_alloc"),
        (lambda m, a: m.fail("int"), RuntimeError, "not a std::exception"),
        (lambda m, a: m.fail("check"), ValueError, "got check: .* at calls.cpp:16"),
        (lambda m, a: m.fail("worker"), RuntimeError, "in a worker"),
    ],
)
def test_failures_arrive_as_the_matching_exception(ext, call, error, message):
    array = np.zeros((2, 2), "uint8")
    with raises(error, message):
        call(ext, array)
    assert not array.any()


def test_a_thread_unknown_to_python_can_drop_the_last_reference(ext):
    array = np.ones(3)
    owner = weakref.ref(array)
    ext.keep(array)
    del array
    assert owner() is not None
    ext.drop_on_another_thread()
    assert owner() is None
    ext.keep(np.ones(3))  # This one is dropped after the interpreter has gone.


def test_calls_release_the_gil(ext):
    other = threading.Thread(target=ext.meet)
    other.start()
    assert ext.meet()
    other.join()


@pytest.mark.torch
def test_torch_tensors_are_arguments_too(ext):
    import torch

    theirs = torch.zeros(2, dtype=torch.bfloat16)
    ext.set(theirs, 1, 1.5)
    assert theirs.tolist() == [0, 1.5]
    with raises(BufferError, "gradient"):
        ext.get(torch.ones(1, 1, requires_grad=True), 0, 0)
