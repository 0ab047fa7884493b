"""Dropping a program gives back all that it took."""

import contextlib
import os
import pickle

import numpy as np
import onnx
import pytest
from onnx_text import assert_close, assert_same, f32, model, noise, run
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


def growth_over_compiles(count, folder):
    def make(numbers):
        for i in numbers:
            KINDS[i % len(KINDS)](i, folder)
            refused(i, folder)

    # An empty cache, so that every program is compiled.
    os.environ["TENSORKILN_CACHE_DIR"] = str(folder / "cache")
    tk.set_num_threads(1)
    make(range(count, count + 40))
    before = held()
    make(range(count))
    return growth(before)


def growth_over_loads(count, folder):
    w, x = noise(300, 300), noise(2, 300)
    program = tk.compile(
        model("g (float[n, 300] x) => (float[n, 300] y) { y = MatMul(x, w) }", w=w), cache=False
    )
    expected = program(x).numpy()
    program.save(folder / "model.kiln")
    data, pickled = (folder / "model.kiln").read_bytes(), pickle.dumps(program)
    ways = [lambda: tk.load(folder / "model.kiln"), lambda: tk.load(data), lambda: pickle.loads(pickled)]

    def load(times):
        for i in range(times):
            assert_same(ways[i % len(ways)]()(x).numpy(), expected)
            with pytest.raises(tk.Error, match="cut off"):
                tk.load(data[:-1])
            if i % 100 == 0:
                program.save(folder / "model.kiln")
        tk.empty_cache()

    load(30)
    before = held()
    load(count)
    return growth(before)


@pytest.mark.parametrize("measure", [growth_over_compiles, growth_over_loads])
def test_five_hundred_programs(measure, tmp_path):
    grown = in_a_new_process(measure, 500, tmp_path)
    assert (grown["files"], grown["threads"]) == (0, 0)
    assert grown["objects"] < 100
    assert grown["heap"] < 16 * 500
    assert grown["mapped"] < 4096 * 100
