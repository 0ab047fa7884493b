"""Casts, element access and extension builds, beside PyTorch."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.utils.cpp_extension

import tensorkiln as tk
import tensorkiln.cpp_extension
from bench import options
from bench.table import Table
from bench.timing import compare, cpu_name

ELEMENTS = 1 << 24
IMAGE = (2048, 2731, 3)  # As near to ELEMENTS as three channels come.
SIDE = 64
READS = 16 * SIDE * SIDE

GET = """
float get(LIB::Tensor a, int i, int j) {
  return a[i][j].item<float>();
}
"""

# Each loop adds up the elements. The barrier makes every one a fresh read, whatever the compiler can prove.
LOOPS = """
template <typename Read>
double total(int64_t side, int64_t reads, Read read) {
  float sum = 0;
  for (int64_t done = 0; done < reads; done += side * side) {
    for (int64_t i = 0; i < side; ++i) {
      for (int64_t j = 0; j < side; ++j) {
        sum += read(i, j);
        asm volatile("" ::: "memory");
      }
    }
  }
  return sum;
}
double by_index(LIB::Tensor a, int64_t reads) {
  return total(a.size(0), reads, [&](int64_t i, int64_t j) { return a[i][j].item<float>(); });
}
"""

# A sum would hide the indexing behind the latency of its additions, so these transform each element.
KERNELS = """
float by_accessor(tk::Tensor a, tk::Tensor b, int repeats) {
  const auto x = a.accessor<const float, 2>();
  const auto y = b.accessor<float, 2>();
  while (repeats--)
    for (int64_t i = 0; i < x.size(0); ++i)
      for (int64_t j = 0; j < x.size(1); ++j) y[i][j] = 2 * x[i][j] + 1;
  return y[1][2];
}
float by_pointer(tk::Tensor a, tk::Tensor b, int repeats) {
  const float* x = a.data<const float>();
  float* y = b.data<float>();
  const int64_t rows = a.size(0), columns = a.size(1);
  while (repeats--)
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t j = 0; j < columns; ++j) y[i * columns + j] = 2 * x[i * columns + j] + 1;
  return y[columns + 2];
}
"""


def cast_cases() -> dict[str, tuple[Any, str]]:
    random = np.random.default_rng(0)
    singles = random.standard_normal(ELEMENTS, np.float32)
    image = random.integers(0, 256, IMAGE, np.uint8)
    return {
        "f32 to f16": (singles, "float16"),
        "f32 to bf16": (singles, "bfloat16"),
        "f32 to f8": (singles, "float8_e4m3fn"),
        "u8 to f32": (image.reshape(-1)[:ELEMENTS], "float32"),
        "f64 to f32": (singles.astype(np.float64), "float32"),
        "u8 HWC to f32 CHW": (image.transpose(2, 0, 1), "float32"),
    }


def casts(rounds: int) -> None:
    table = Table(
        ["cast".ljust(18), "Tensorkiln `to`", "PyTorch `to`", "speed-up", "PyTorch `copy_`", "speed-up"]
    )
    ratios = []
    for name, (array, dtype) in cast_cases().items():
        ours, theirs = tk.from_numpy(array), torch.from_numpy(array)
        their_to = partial(theirs.to, getattr(torch, dtype), memory_format=torch.contiguous_format)
        warm = their_to()
        if ours.to(dtype).numpy().tobytes() != warm.view(torch.uint8).numpy().tobytes():
            raise AssertionError(f"{name}: the two libraries disagree")
        times = compare(
            {"ours": partial(ours.to, dtype), "to": their_to, "copy": partial(warm.copy_, theirs)}, rounds
        )
        ratios.append([times.speedup("ours", over) for over in ("to", "copy")])
        mine, to, copy = (f"{times.seconds(contender) * 1e3:.1f} ms" for contender in times.rounds)
        table.add([name, mine, to, f"{ratios[-1][0]:.2f}x", copy, f"{ratios[-1][1]:.2f}x"])
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    table.add(["geometric mean", "", "", f"{means[0]:.2f}x", "", f"{means[1]:.2f}x"])


def row(
    title: str, peer: str, ours: Callable[[], Any], theirs: Callable[[], Any], count: int, rounds: int
) -> list[str]:
    if ours() != theirs():
        raise AssertionError(f"{title}: the two disagree")
    times = compare({"ours": ours, "theirs": theirs}, rounds)
    mine, other = (f"{times.seconds(name) / count * 1e9:,.2f} ns" for name in ("ours", "theirs"))
    return [title, mine, peer, other, f"{times.speedup('ours', 'theirs'):,.2f}x"]


def python_total(t: Any) -> float:
    total = 0.0
    for i in range(SIDE):
        for j in range(SIDE):
            total += t[i][j].item()
    return total


def access(rounds: int) -> None:
    our_module = tensorkiln.cpp_extension.load_inline(
        "bench_access",
        LOOPS.replace("LIB", "tk") + KERNELS,
        ["by_index", "by_accessor", "by_pointer"],
        extra_cflags=["-falign-loops=64"],  # Otherwise where a loop happens to land decides its time.
    )
    their_module = torch.utils.cpp_extension.load_inline(
        "tensorkiln_bench_access", LOOPS.replace("LIB", "torch"), functions=["by_index"], extra_cflags=["-O3"]
    )
    array = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    ours, theirs = tk.from_numpy(array), torch.from_numpy(array)
    table = Table(
        ["element access".ljust(28), "Tensorkiln", "beside".rjust(13), "its time".rjust(11), "speed-up"]
    )
    by_index = partial(our_module.by_index, ours, READS), partial(their_module.by_index, theirs, READS)
    table.add(row("C++ `a[i][j].item<float>()`", "PyTorch", *by_index, READS, rounds))
    kernels = [
        partial(f, ours, tk.zeros_like(ours), 1000) for f in (our_module.by_accessor, our_module.by_pointer)
    ]
    table.add(row("C++ accessor", "a raw pointer", kernels[0], kernels[1], 1000 * SIDE * SIDE, rounds))
    in_python = partial(python_total, ours), partial(python_total, theirs)
    table.add(row("Python `t[i][j].item()`", "PyTorch", *in_python, SIDE * SIDE, rounds))


def cold_build(load_inline: Callable[..., Any], namespace: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        module = load_inline(
            "bench_get", GET.replace("LIB", namespace), functions=["get"], build_directory=directory
        )
        seconds = time.perf_counter() - start
    if module.get(torch.eye(2), 1, 1) != 1:
        raise AssertionError(f"the {namespace} extension gave a wrong answer")
    return seconds


def build(_rounds: int) -> None:
    """PyTorch builds once, since that takes so long, and ours twice on each side of it."""
    ours = [cold_build(tensorkiln.cpp_extension.load_inline, "tk") for _ in range(2)]
    theirs = cold_build(torch.utils.cpp_extension.load_inline, "torch")
    ours += [cold_build(tensorkiln.cpp_extension.load_inline, "tk") for _ in range(2)]
    median = statistics.median(ours)
    table = Table(["extension".ljust(28), "Tensorkiln", "PyTorch", "speed-up"])
    table.add(
        ["cold `load_inline` of `get`", f"{median:.2f} s", f"{theirs:.1f} s", f"{theirs / median:.1f}x"]
    )


def main(argv: list[str]) -> None:
    parts = {part.__name__: part for part in (casts, access, build)}
    parser = options.basic_parser("tensors", __doc__, 15)
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    given = parser.parse_args(argv)
    tk.set_num_threads(given.threads)
    torch.set_num_threads(given.threads)
    print(f"{cpu_name()}, {given.threads} threads, PyTorch {torch.__version__}")
    for name in given.only or parts:
        print()
        parts[name](given.rounds)
