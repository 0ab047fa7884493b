"""Dropping a program gives back all that it took."""

import contextlib
import os

import numpy as np
import onnx
from onnx_text import assert_close, f32, model, noise, run
from resources import growth, held, in_a_new_process

import tensorkiln as tk
from tensorkiln import te

# No two programs share a size, a number or a name, so nothing that is kept by those could be reused.


def from_a_file(i, folder):
    w, x = noise(3, 2, seed=i), noise(1, 3)
    text = f"g (float[1, 3] x{i}) => (float[1, 2] y{i}) {{ [node{i}] p = MatMul(x{i}, w) y{i} = Add(p, c) }}"
    onnx.save(model(text, w=w, c=f32(i)), folder / "model.onnx")
    assert_close(run(tk.compile(folder / "model.onnx"), **{f"x{i}": x})[0], x @ w + i)


def from_a_formula(i, _):
    x = te.placeholder((te.var(f"n{i}"),), name=f"x{i}")
    assert te.build(x, te.compute((), lambda: x[0] + i))(f32([1, 2])).item() == i + 1


def traced(i, _):
    assert tk.jit(lambda x: x + i)(np.zeros(2, np.int32)).tolist() == [i, i]


def specialised_late(i, _):
    # NumPy keeps freed arrays of each size under a kilobyte.
    text = f"g (float[{i + 300}] x, int64[1] axes) => (float[a{i}, b{i}] y) {{ y = Unsqueeze(x, axes) }}"
    assert run(model(text), x=noise(i + 300), axes=[0])[0].shape == (1, i + 300)


def refused(i, _):
    with contextlib.suppress(tk.Error):
        tk.compile(model(f"g (float[n{i}, 2] x) => (float[] y) {{ y = MatMul(x, w) }}", w=noise(3, 2)))
        raise AssertionError("it compiled")


KINDS = [from_a_file, from_a_formula, traced, specialised_late]


def growth_over(count, folder):
    def make(numbers):
        for i in numbers:
            KINDS[i % len(KINDS)](i, folder)
            refused(i, folder)

    # Every program is compiled, and some are also written to the cache.
    os.environ["TENSORKILN_CACHE_DIR"] = str(folder / "cache")
    tk.set_num_threads(1)
    make(range(count, count + 40))
    before = held()
    make(range(count))
    return growth(before)


def test_five_hundred_programs(tmp_path, monkeypatch):
    # Blocks in these caches would count as being in use.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    grown = in_a_new_process(growth_over, 500, tmp_path)
    assert (grown["files"], grown["threads"]) == (0, 0)
    assert grown["objects"] < 100
    assert grown["heap"] < 16 * 500
    assert grown["mapped"] < 4096 * 100
