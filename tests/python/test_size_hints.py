"""Ranges and examples steer the schedules, and change neither what is accepted nor what is computed."""

import re

import numpy as np
import pytest
from onnx_text import assert_close, model, noise, run
from reports import launches, report, stored

import tensorkiln as tk

PRODUCT = "g (float[n, 40] x) => (float[n, 96] y) { y = MatMul(x, w) }"
SOFTMAX = "g (float[n, m] x) => (float[n, m] y) { y = Softmax(x) }"
W = noise(40, 96)


def tile_heights(program, template="contraction"):
    return [
        use["tile"][0]
        for launch in launches(program, template)
        for use in launch["templates"]
        if use["name"] == template
    ]


def rows_at_once(program):
    (rows,) = tile_heights(program, "row_tiles")
    return rows


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_a_small_range_gives_a_product_a_short_tile():
    program = tk.compile(model(PRODUCT, w=W), dims={"n": (1, 4)})
    assert tile_heights(program) == [4]
    assert tile_heights(tk.compile(model(PRODUCT, w=W)))[0] > 4
    for n in range(1, 5):
        assert_close(run(program, x=noise(n, 40))[0], noise(n, 40) @ W)


def test_a_small_example_changes_nothing():
    assert report(tk.compile(model(PRODUCT, w=W, x=noise(1, 40)))) == report(tk.compile(model(PRODUCT, w=W)))


def test_a_default_value_is_an_example_and_other_sizes_still_run():
    program = tk.compile(model(SOFTMAX, x=noise(2, 1000)))
    assert rows_at_once(program) < rows_at_once(tk.compile(model(SOFTMAX)))
    for shape in (1, 1), (70, 3), (3, 5000):
        assert_close(run(program, x=noise(*shape))[0], softmax(noise(*shape)))


def test_a_variant_takes_its_hints_from_the_run_that_needs_it():
    def rows_after_a_run(length):
        unranked = model(SOFTMAX)
        unranked.graph.input[0].type.tensor_type.ClearField("shape")
        program, x = tk.compile(unranked), noise(3, length)
        assert_close(run(program, x=x)[0], softmax(x))
        # Only the text covers variants.
        (rows,) = re.findall(r"tiles of (\d+) rows", program.explain())
        return int(rows)

    assert rows_after_a_run(1000) < rows_after_a_run(10)


def test_kernels_that_differ_only_in_their_hints_are_kept_apart():
    text = "g (float[n, 40] a, float[m, 40] b) => (float[n, 96] y, float[m, 96] z)"
    pair = model(text + "{ y = MatMul(a, w) z = MatMul(b, w) }", w=W)
    low, high = sorted(tile_heights(tk.compile(pair, dims={"n": (1, 4)}, threads=2)))
    assert low == 4 < high


def test_the_cache_serves_near_hints_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path))

    def entries_after(most):
        tk.compile(model(PRODUCT, w=W), dims={"n": (1, most)})
        return len(list(tmp_path.glob("kernels/*/*")))

    assert 0 < entries_after(20) == entries_after(30) < entries_after(4)


@pytest.mark.torch
def test_pytorchs_examples_are_hints(monkeypatch):
    import torch

    from tensorkiln import _core

    def compiled(length):
        return tk.compile(torch.nn.Softmax(-1), torch.randn(3, length), shapes={"input": ("n", "m")})

    long = rows_at_once(compiled(1000))
    assert long < rows_at_once(compiled(10))

    made, real = [], _core._compile_lowered
    monkeypatch.setattr(_core, "_compile_lowered", lambda *args: made.append(real(*args)) or made[-1])
    torch.compiler.reset()
    torch.compile(lambda x: x.softmax(-1), backend="tensorkiln", dynamic=True)(torch.randn(3, 1000))
    assert [rows_at_once(program) for program in made] == [long]


def test_a_short_last_axis_of_a_large_input_gets_code_of_its_own():
    source = model(SOFTMAX)
    program = tk.compile(source, dims={"m": (2, 100)})

    def check(*shape):
        x = noise(*shape)
        assert_close(run(program, x=x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True))

    check(100, 3)
    check(20_000, 5)
    assert "specialisations" not in program.explain()
    check(30_000, 3)
    check(40_000, 3)
    assert "specialisations: 1 compiled" in program.explain()
    with pytest.raises(ValueError, match="'m'"):
        check(70_000, 1)


@pytest.mark.parametrize("shapes", [((300, 300, 1), (1, 1, 1)), ((300, 1, 1), (1, 300, 3))], ids=str)
def test_so_do_the_inputs_that_are_broadcast_with_it(shapes):
    program = tk.compile(model("g (float[i, j, k] a, float[l, m, n] b) => (y) { y = Sub(a, b) }"))
    a, b = noise(*shapes[0]), noise(*shapes[1], seed=1)
    assert_close(run(program, a=a, b=b)[0], a - b)
    (variant,) = report(program)["variants"]["kept"]
    assert not re.search(r"\b[kn]\b", str(stored(variant["report"])[0]["shape"]))
