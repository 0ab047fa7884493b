"""Products of one operand with several weights are one kernel, and give what they would apart."""

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, model, noise, run
from reports import launches

import tensorkiln as tk
from tensorkiln import te


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def outputs_of_siblings(program):
    return [len(launch["outputs"]) for launch in launches(program, "siblings")]


@pytest.mark.parametrize(
    ("depth", "columns"),
    [(24, (40, 40, 40)), (300, (5, 200, 70)), (770, (384, 128, 128)), (2100, (130, 64, 7))],
)
@pytest.mark.parametrize("rows", ["n", 1, 200])
def test_each_keeps_its_own_columns_and_epilogue(rows, depth, columns):
    u, v, w = (whole_numbers(depth, count, seed=seed) for seed, count in enumerate(columns))
    bias = whole_numbers(columns[0])
    text = f"""g (float[{rows}, {depth}] x, float[{rows}, {columns[2]}] r) => (a, b, c) {{
        a = Gemm(x, u, bias)  p = MatMul(x, v)  b = Relu(p)  q = Gemm<transB = 1>(x, w)  c = Add(q, r)
    }}"""
    program = tk.compile(model(text, u=u, v=v, w=w.T.copy(), bias=bias))
    assert outputs_of_siblings(program) == [3]
    for count in [0, 1, 2, 7, 13, 400] if rows == "n" else [rows]:
        x, r = whole_numbers(count, depth), whole_numbers(count, columns[2], seed=5)
        expected = x @ u + bias, np.maximum(x @ v, 0), x @ w + r
        for actual, wanted in zip(run(program, x=x, r=r), expected, strict=True):
            assert_same(actual, wanted)


GATED = "p = MatMul(x, u)  gate = Relu(p)  up = MatMul(x, v)  y = Mul(gate, up)"


@pytest.mark.parametrize(("depth", "columns"), [(24, 40), (300, 500), (2100, 70)])
@pytest.mark.parametrize("rows", ["n", 1, 200])
def test_a_gate_is_never_stored(rows, depth, columns):
    u, v = whole_numbers(depth, columns, seed=1), whole_numbers(depth, columns, seed=2)
    program = tk.compile(model(f"g (float[{rows}, {depth}] x) => (y) {{ {GATED} }}", u=u, v=v))
    assert outputs_of_siblings(program) == [1]
    assert len(launches(program)) == 1
    for count in [0, 1, 2, 7, 13, 400] if rows == "n" else [rows]:
        x = whole_numbers(count, depth)
        assert_same(run(program, x=x)[0], np.maximum(x @ u, 0) * (x @ v))


@pytest.mark.parametrize(
    ("outputs", "nodes", "formula"),
    [
        ("y, gate", GATED, lambda p, q: np.maximum(p, 0) * q),
        ("y", "p = MatMul(x, u)  q = MatMul(x, v)  t = Transpose(p)  y = Mul(t, q)", lambda p, q: p.T * q),
        ("y", "p = MatMul(x, u)  t = Transpose(x)  q = MatMul(t, v)  y = Sub(p, q)", None),
    ],
    ids=["the gate is wanted", "another element is read", "another operand is read"],
)
def test_near_misses_stay_apart(outputs, nodes, formula):
    x, u, v = (whole_numbers(40, 40, seed=seed) for seed in range(3))
    program = tk.compile(model(f"g (float[40, 40] x) => ({outputs}) {{ {nodes} }}", u=u, v=v))
    assert outputs_of_siblings(program) == []
    assert_same(run(program, x=x)[0], formula(x @ u, x @ v) if formula else x @ u - x.T @ v)


@pytest.mark.parametrize(
    ("second", "is_cut"),
    [((256, 512), True), ((192, 448), False), ((320, 576), False)],
    ids=["halves", "overlapping", "with a gap"],
)
def test_a_fused_projection_is_cut_where_its_readers_part(second, is_cut):
    w, bias = whole_numbers(48, second[1], seed=1), whole_numbers(second[1], seed=2)
    text = """g (float[n, 48] x) => (y) {
        p = Gemm(x, w, bias)  a = Slice(p, zero, middle, one)  b = Slice(p, first, end, one)
        gate = Relu(a)  y = Mul(gate, b)
    }"""
    bounds = {"zero": [0], "middle": [256], "one": [1], "first": [second[0]], "end": [second[1]]}
    program, x = tk.compile(model(text, w=w, bias=bias, **bounds)), whole_numbers(11, 48)
    assert outputs_of_siblings(program) == ([1] if is_cut else [])
    p = x @ w + bias
    assert_same(run(program, x=x)[0], np.maximum(p[:, :256], 0) * p[:, second[0] :])


def test_one_does_not_move_ahead_of_what_its_epilogue_reads():
    text = """g (float[n, 32] x) => (a, b) {
        a = MatMul(x, u)  s = Softmax(a)  t = MatMul(s, u)  q = MatMul(x, v)  m = Softmax(t)  b = Mul(m, q)
    }"""
    source = model(text, u=noise(32, 32, seed=1), v=noise(32, 32, seed=2))
    x = noise(9, 32)
    for actual, wanted in zip(
        run(source, x=x), run(tk.compile(source, disable=["siblings"]), x=x), strict=True
    ):
        assert_same(actual, wanted)


@pytest.mark.parametrize("rows", [1, 30])
def test_quantised_weights_are_widened_by_one_loop(rows):
    codes = [whole_numbers(256, count, seed=count).astype(np.int8) for count in (96, 200)]
    scales = [2.0 ** whole_numbers(8, count, seed=count + 1) for count in (96, 200)]
    text = """g (float[n, 256] x) => (a, b) {
        u = DequantizeLinear<axis = 0, block_size = 32>(c0, s0)  a = MatMul(x, u)
        v = DequantizeLinear<axis = 0, block_size = 32>(c1, s1)  b = MatMul(x, v)
    }"""
    source = model(text, opset=21, ir_version=10, c0=codes[0], c1=codes[1], s0=scales[0], s1=scales[1])
    program, x = tk.compile(source), whole_numbers(rows, 256)
    assert outputs_of_siblings(program) == [2]
    for actual, code, scale in zip(run(program, x=x), codes, scales, strict=True):
        assert_same(actual, x @ (code * np.repeat(scale, 32, 0)))


def test_weights_that_read_one_table_twice_are_not_mistaken_for_those_that_read_two():
    codes, tables = whole_numbers(2, 64, 32).astype(np.int8), whole_numbers(3, 2, 64, seed=1)
    x, k, (t, u, v) = te.placeholder((8, 64)), te.reduce_axis((0, 64)), map(te.const, tables)

    def product(code, scale, offset):
        def weight(j):
            return code[k, j].astype("float32") * scale[0, k] + offset[1, k]

        return te.compute((8, 32), lambda i, j: te.sum(x[i, k] * weight(j), axis=k))

    program = te.build([x], [product(te.const(codes[0]), t, t), product(te.const(codes[1]), u, v)])
    data = whole_numbers(8, 64, seed=2)
    for actual, code, (i, j) in zip(program(data), codes, [(0, 0), (1, 2)], strict=True):
        assert_same(actual.numpy(), data @ (code * tables[i, 0, :, None] + tables[j, 1, :, None]))


def test_in_a_loop_those_that_no_iteration_changes_are_all_kept():
    text = """g (float[5, 16] x, int64 count) => (y) {
        y = Loop(count, "", x) <body = step (int64 i, bool go, float[5, 16] h) => (bool on, float[5, 16] z) {
            on = Identity(go)  p = MatMul(x, u)  q = MatMul(x, v)  m = Max(h, p)  z = Add(m, q)
        }>
    }"""
    x, u, v = whole_numbers(5, 16), whole_numbers(16, 16, seed=1), whole_numbers(16, 16, seed=2)
    program, expected = tk.compile(model(text, u=u, v=v)), x
    assert outputs_of_siblings(program) == [2]
    for _ in range(3):
        expected = np.maximum(expected, x @ u) + x @ v
    assert_same(run(program, x=x, count=3)[0], expected)


@pytest.mark.parametrize(("heads", "size", "is_packed_by_its_product"), [(3, 64, True), (2, 21, False)])
@pytest.mark.parametrize("length", ["n", 37])
def test_attention_over_three_siblings(length, heads, size, is_packed_by_its_product):
    width = heads * size
    weights = {f"w{name}": noise(width, width, seed=i) / width for i, name in enumerate("qkv")}
    nodes = " ".join(
        f"{name}0 = MatMul(x, w{name})  {name}1 = Reshape({name}0, split) "
        f"{name} = Transpose<perm = {order}>({name}1)"
        for name, order in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])]
    )
    text = f"""g (float[b, {length}, {width}] x) => (y) {{
        {nodes}  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)
    }}"""
    program = tk.compile(model(text, split=[0, 0, heads, size], **weights), disable=["attention"])
    assert outputs_of_siblings(program) == [3]
    # The siblings, the packing of K and perhaps of V, and attention.
    assert len(launches(program)) == (3 if is_packed_by_its_product else 4)
    for batch, count in [(1, 1), (3, 5), (2, 70)] if length == "n" else [(1, 37), (2, 37)]:
        x = noise(batch, count, width)
        q, k, v = ((x @ w).reshape(batch, count, heads, size).swapaxes(1, 2) for w in weights.values())
        scores = np.exp(q.astype(np.float64) @ k.mT)
        assert_close(run(program, x=x)[0], scores / scores.sum(-1, keepdims=True) @ v)


@pytest.mark.parametrize("target", ["x86-64", "avx2", "avx512", "neon"])
def test_saving_for_another_target_packs_for_that_target(target, tmp_path):
    u, v = whole_numbers(256, 512, seed=1), whole_numbers(256, 512, seed=2)
    source = model(f"g (float[n, 256] x) => (y) {{ {GATED} }}", u=u, v=v)
    tk.compile(source).save(tmp_path / "gated.kiln", target=target)
    loaded, x = tk.load(tmp_path / "gated.kiln"), whole_numbers(9, 256)
    assert outputs_of_siblings(loaded) == [1]
    assert_same(run(loaded, x=x)[0], np.maximum(x @ u, 0) * (x @ v))


def test_a_variant_repacks_weights_whose_panels_do_not_fit_its_dtype():
    text = """g (float[1, 256] r, float[n, 256] x, float[n, 256] other) => (y, z, unused) {
        a = MatMul(r, u)  b = MatMul(r, v)  y = Mul(a, b)  unused = Neg(other)
        du = Cast<to = 11>(u)  dv = Cast<to = 11>(v)  dx = Cast<to = 11>(x)
        c = MatMul(dx, du)  d = MatMul(dx, dv)  z = Mul(c, d)
    }"""
    u, v, x = whole_numbers(256, 1024, seed=1), whole_numbers(256, 1024, seed=2), whole_numbers(9, 256)
    z = run(model(text, u=u, v=v), r=x[:1], x=x, other=x[:5])[1]
    assert_same(z, (x @ u).astype(np.float64) * (x @ v))
