"""Products and windows change their code with the number of rows, and never their results."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx_text import assert_close, assert_same, model, noise, run
from reports import launches

import tensorkiln as tk


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(("depth", "columns"), [(24, 40), (770, 200), (2048, 70)])
@pytest.mark.parametrize("rows", ["n", 1, 2])
def test_weights_meet_any_number_of_rows(rows, depth, columns):
    weights, bias = whole_numbers(depth, columns, seed=1), whole_numbers(columns, seed=2)
    text = f"g (float[{rows}, {depth}] x) => (y) {{ p = Gemm(x, w, b) y = Relu(p) }}"
    program = tk.compile(model(text, w=weights, b=bias))
    for count in [*range(15), 50] if rows == "n" else [rows]:
        x = whole_numbers(count, depth)
        assert_same(run(program, x=x)[0], np.maximum(x @ weights + bias, 0))


def test_a_long_consumer_is_applied_to_odd_and_even_tiles():
    weights = noise(20, 40, seed=1)
    program = tk.compile(model("g (float[n, 20] x) => (y) { p = MatMul(x, w) y = Tanh(p) }", w=weights))
    for count in range(14):
        x = noise(count, 20)
        assert_close(run(program, x=x)[0], np.tanh(x @ weights))


def test_layers_with_many_rows_share_a_kernel():
    first, second = whole_numbers(12, 48, seed=1), whole_numbers(48, 20, seed=2)
    text = "g (float[1001, 12] x) => (y) { a = MatMul(x, v) r = Relu(a) y = MatMul(r, w) }"
    program, x = tk.compile(model(text, v=first, w=second)), whole_numbers(1001, 12)
    assert len(program.profile({"x": x})) == 1
    assert_same(run(program, x=x)[0], np.maximum(x @ first, 0) @ second)


def test_attention_for_one_token_packs_neither_keys_nor_values():
    text = """g (float[3, n, 40] q, float[3, past, 40] k, float[3, past, 40] v) => (y) {
        t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)
    }"""
    program = tk.compile(model(text), disable=["attention"])
    for tokens, past in [(1, 1), (1, 33), (2, 33), (1, 200), (30, 17), (0, 5)]:
        q, k, v = noise(3, tokens, 40), noise(3, past, 40, seed=1), noise(3, past, 40, seed=2)
        scores = np.exp(q.astype(np.float64) @ k.mT)
        assert_close(program(q, k, v).numpy(), scores / scores.sum(-1, keepdims=True) @ v, 1e-4)
        if tokens > 0:
            assert len(program.profile({"q": q, "k": k, "v": v})) == (1 if tokens == 1 else 3)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2), (7, 1)])
@pytest.mark.parametrize("width", [4, 14, 27, 40, "w"])
def test_depthwise_windows_at_both_ends_and_between(width, taps, stride):
    weights, pad = whole_numbers(12, 1, taps, taps, seed=1), taps // 2
    text = f"""g (float[1, 9, {width}, 12] x) => (y) {{
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        c = Conv<group = 12, pads = {[pad] * 4}, strides = {[stride] * 2}>(t, filters)
        y = Transpose<perm = [0, 2, 3, 1]>(c)
    }}"""
    program = tk.compile(model(text, filters=weights))
    for columns in range(1, 30, 3) if width == "w" else [width]:
        x = whole_numbers(1, 9, columns, 12)
        windows = sliding_window_view(
            np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)]), (taps, taps), (1, 2)
        )
        assert_same(run(program, x=x)[0], (windows[:, ::stride, ::stride] * weights[:, 0]).sum((4, 5)))


@pytest.mark.parametrize(
    ("batch", "height", "taps", "stride"), [(4, 70, 3, 1), (4, 67, 3, 2), ("n", 211, 5, 2)]
)
def test_a_wide_layer_is_computed_in_bands_under_the_window_that_reads_it(batch, height, taps, stride):
    widen, narrow = whole_numbers(256, 4, 1, 1, seed=1), whole_numbers(8, 256, 1, 1, seed=2)
    filters, pad = whole_numbers(256, 1, taps, taps, seed=3), taps // 2
    text = f"""g (float[{batch}, 4, {height}, 61] x) => (y) {{
        wide = Conv(x, widen)
        c = Conv<group = 256, pads = {[pad] * 4}, strides = {[stride] * 2}>(wide, filters)
        y = Conv(c, narrow)
    }}"""
    source, x = model(text, widen=widen, filters=filters, narrow=narrow), whole_numbers(4, 4, height, 61)
    program = tk.compile(source)
    [banded] = launches(program, "row_bands")
    assert {"wide", "c"} <= set(banded["origins"])
    assert_same(run(program, x=x)[0], run(tk.compile(source, disable=["rows"]), x=x)[0])


def test_a_window_over_interleaved_groups_of_channels_runs_along_the_channels():
    widen, filters = whole_numbers(80, 4, 1, 1, seed=1), whole_numbers(80, 1, 3, 3, seed=2)
    text = """g (float[1, 4, 20, 20] x) => (y)
        <int64[5] apart = {1, 2, 40, 20, 20}, int64[4] together = {1, 80, 20, 20}> {
        wide = Conv(x, widen)  groups = Reshape(wide, apart)
        turned = Transpose<perm = [0, 2, 1, 3, 4]>(groups)  mixed = Reshape(turned, together)
        c = Conv<group = 80, pads = [1, 1, 1, 1]>(mixed, filters)  y = Conv(c, narrow)
    }"""
    source = model(text, widen=widen, filters=filters, narrow=whole_numbers(8, 80, 1, 1, seed=3))
    program, x = tk.compile(source), whole_numbers(1, 4, 20, 20)
    assert not launches(program, "reduction_along")
    assert_same(run(program, x=x)[0], run(tk.compile(source, disable=["all"]), x=x)[0])


@pytest.mark.parametrize("columns", [6, 16, 24, 40])
@pytest.mark.parametrize("rows", ["n", 1])
def test_quantised_weights_meet_any_number_of_rows(rows, columns):
    codes = whole_numbers(64, columns, seed=1).astype(np.int8)
    text = f"g (float[{rows}, 64] x) => (y) {{ w = DequantizeLinear(codes, scale) y = MatMul(x, w) }}"
    program = tk.compile(model(text, codes=codes, scale=np.float32(0.5)))
    for count in range(12) if rows == "n" else [rows]:
        x = whole_numbers(count, 64)
        assert_same(run(program, x=x)[0], x @ codes / 2)


def test_bytes_that_are_repeated_along_two_short_axes():
    """Each pair of them makes a word, and each pair of those could make another."""
    text = "g (int8[32] x) => (y) { a = Reshape(x, column)  b = Neg(a)  y = Expand(b, shape) }"
    x = np.arange(32, dtype=np.int8)
    program = tk.compile(model(text, column=[32, 1, 1], shape=[32, 2, 2]))
    assert_same(run(program, x=x)[0], np.broadcast_to(-x[:, None, None], (32, 2, 2)))


@pytest.mark.parametrize("dtypes", [("float32",) * 2, ("uint8", "int8"), ("int8", "uint8"), ("uint8",) * 2])
def test_many_products_share_their_inner_loops(dtypes, monkeypatch, capfd):
    """Each gives the bits that it gives alone: short and long sums, in one K block or several."""
    shapes = [(depth, columns) for depth in (8, 37, 128, 301, 1600, 4500) for columns in (20, 96, 330)]
    is_float = dtypes[0] == "float32"

    def values(dtype, *shape):
        return noise(*shape) if is_float else (noise(*shape) * 60).astype(np.int32).astype(dtype)

    def compiled(numbers):
        inputs = ", ".join(f"{dtypes[0].replace('32', '')}[n, {shapes[i][0]}] x{i}" for i in numbers)
        nodes = " ".join(f"y{i} = {'MatMul' if is_float else 'MatMulInteger'}(x{i}, w{i})" for i in numbers)
        weights = {f"w{i}": values(dtypes[1], *shapes[i]) for i in numbers}
        outputs = ", ".join(f"y{i}" for i in numbers)
        return tk.compile(model(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **weights))

    monkeypatch.setenv("TENSORKILN_DUMP", "loops")
    apart = [compiled(range(9)), compiled(range(9, 18))]
    assert "call routine" not in capfd.readouterr().err
    programs = [compiled(range(18))]
    loops = capfd.readouterr().err
    assert loops.count("call routine") >= 2 * loops.count("==== routine") > 0
    monkeypatch.delenv("TENSORKILN_DUMP")
    programs += [compiled(range(18)), compiled(range(18))]  # Into the cache, and out of it.
    for rows in [*range(10), 17, 50]:
        fed = {f"x{i}": values(dtypes[0], rows, depth) for i, (depth, _) in enumerate(shapes)}
        expected = [y for part in apart for y in run(part, **{name: fed[name] for name in part.inputs})]
        for program in programs:
            for actual, alone in zip(run(program, **fed), expected, strict=True):
                assert_same(actual, alone)
