"""Attention as a sweep over blocks of keys, however it is written."""

import numpy as np
import pytest
from host_cpu import target_for
from onnx_text import assert_close, assert_same, model, noise, run
from reports import launches, stored

import tensorkiln as tk
from tensorkiln import te

LOWEST = np.finfo(np.float32).min


def reference(q, k, v, bias=0.0, scale=None, empty=np.nan):
    """In float64, but for the logits, which a finite mask swallows only in float32."""
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    logits = (scores.astype(np.float32) + np.float32(bias)).astype(np.float64)
    largest = logits.max(-1, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        powers = np.exp(logits - largest)
        result = powers / powers.sum(-1, keepdims=True) @ v
    return np.where(largest == -np.inf, empty if k.shape[2] else 0, result)


def ages(queries, keys):
    return np.arange(keys - queries, keys)[:, None] - np.arange(keys)


def qkv(queries, keys, heads=4, kv_heads=2, size=16, batch=2, width=None):
    return {
        "q": noise(batch, heads, queries, size, seed=1),
        "k": noise(batch, kv_heads, keys, size, seed=2),
        "v": noise(batch, kv_heads, keys, width or size, seed=3),
    }


def ports(heads=4, kv_heads=2, size=16, width=None):
    keys = f"float[b, {kv_heads}, n"
    return f"float[b, {heads}, m, {size}] q, {keys}, {size}] k, {keys}, {width or size}] v"


def swept(source, **options):
    program = source if isinstance(source, tk.Program) else tk.compile(source, **options)
    assert len(launches(program, "attention")) == 1
    return program


@pytest.mark.parametrize("seed", range(16))
def test_random_operators_at_random_lengths(seed, monkeypatch):
    monkeypatch.setenv("TENSORKILN_TARGET", target_for(seed))
    random = np.random.default_rng(seed)
    kv_heads, group, size, width = (
        int(random.choice(it)) for it in ([1, 2], [1, 3, 12], [5, 16, 80], [3, 32, 48])
    )
    causal, window = random.integers(2), random.choice([-1, 0, 40, 130])
    biased = random.choice(["", "b, 1, m, n", f"1, {kv_heads * group}, m, n", "b, 1, 1, n"])
    shape = {"heads": kv_heads * group, "kv_heads": kv_heads, "size": size, "width": width}
    given = f", float[{biased}] bias" if biased else ""
    call = f"Attention<is_causal = {causal}, left_window_size = {window}>(q, k, v{', bias' * bool(biased)})"
    program = swept(model(f"g ({ports(**shape)}{given}) => (y) {{ y = {call} }}", opset=25))

    for queries, keys in [
        (1, 1),
        (1, 700),
        (2, 97),
        (17, 17),
        (64, 96),
        (131, 200),
        (200, 70),
        (3, 0),
        (0, 3),
    ]:
        inputs, age = qkv(queries, keys, **shape), ages(queries, keys) - (keys - queries)
        bias = np.where((causal & (age < 0)) | ((window >= 0) & (age > window)), -np.inf, 0)
        if biased:
            sizes = {"b": 2, "m": queries, "n": keys}
            inputs["bias"] = noise(*(int(sizes.get(it, it)) for it in biased.split(", ")), seed=4)
        expected = reference(inputs["q"], inputs["k"], inputs["v"], bias + inputs.get("bias", 0), empty=0)
        assert_close(run(program, **inputs)[0], expected)


def written_out(mask="masked = Identity(scaled)", weights="weights = Identity(p)", outputs="y", **constants):
    return model(
        f"""g ({ports(2, 2)}) => ({outputs}) {{
            kt = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(q, kt)  scaled = Mul(scores, scale)
            m1 = Shape<start = 2, end = 3>(q)  n1 = Shape<start = 2, end = 3>(k)
            m0 = Squeeze(m1)  n0 = Squeeze(n1)
            first = Sub(n0, m0)  rows = Range(first, n0, one)  columns = Range(zero, n0, one)
            column = Unsqueeze(rows, last)  age = Sub(column, columns)
            {mask}  p = Softmax(masked)  {weights}  y = MatMul(weights, v) }}""",
        scale=np.float32(0.25),
        zero=0,
        one=1,
        last=[1],
        **constants,
    )


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize("zeroed", [False, True])
def test_a_row_that_sees_no_key_gives_what_its_formula_does(hidden, zeroed):
    """With more queries than keys, the first ones see none."""
    source = written_out(
        "seen = GreaterOrEqual(age, zero)  bias = Where(seen, none, hidden)  masked = Add(scaled, bias)",
        "bad = IsNaN(p)  weights = Where(bad, none, p)" if zeroed else "weights = Identity(p)",
        none=np.float32(0),
        hidden=np.float32(hidden),
    )
    program = swept(source)
    for queries, keys in [(300, 200), (1, 600), (200, 300)]:
        inputs = qkv(queries, keys, 2, 2)
        bias = np.where(ages(queries, keys) >= 0, 0, hidden)
        expected = reference(**inputs, bias=bias, empty=0 if zeroed else np.nan)
        # Beside -1e4, a score keeps only a few digits.
        assert_close(run(program, **inputs)[0], expected, 2e-3 if hidden == -1e4 else 1e-5)


@pytest.mark.parametrize("queries", [1, 64])
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_keys_that_no_query_sees_are_not_read(queries, hidden):
    source = written_out(
        """past = Less(age, window)  future = Less(age, zero)  known = Not(future)  seen = And(past, known)
        masked = Where(seen, scaled, hidden)""",
        window=100,
        hidden=np.float32(hidden),
    )
    inputs, age = qkv(queries, 250, 2, 2), ages(queries, 250)
    expected = reference(**inputs, bias=np.where((age >= 0) & (age < 100), 0, -np.inf))
    inputs["v"][:, :, (age >= 100).all(0)] = np.nan
    assert_close(run(swept(source), **inputs)[0], expected)


@pytest.mark.parametrize(("queries", "keys"), [(1, 600), (70, 200)])
@pytest.mark.parametrize("name", "qkv")
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_reaches_the_same_results(queries, keys, name, special):
    inputs = qkv(queries, keys, 2, 2)
    inputs[name][1, 0, -1, 3] = special
    with np.errstate(invalid="ignore"):
        assert_close(run(swept(written_out()), **inputs)[0], reference(**inputs))


def test_large_logits_do_not_overflow_between_blocks():
    inputs = qkv(70, 400, 2, 2)
    inputs["k"] *= np.linspace(1, 60, 400, dtype=np.float32)[:, None]
    assert_close(run(swept(written_out()), **inputs)[0], reference(**inputs), 2e-4)


@pytest.mark.parametrize("queries", [1, 150])
def test_the_thread_count_changes_no_bit(queries):
    inputs = qkv(queries, 3000, 2, 2, batch=1)
    one, two = (run(swept(written_out(), threads=threads), **inputs)[0] for threads in (1, 2))
    assert_same(one, two)
    assert_close(one, reference(**inputs))


def test_weights_that_something_else_needs_are_still_stored():
    program, inputs = tk.compile(written_out(outputs="y, p")), qkv(20, 30, 2, 2)
    assert launches(program, "attention") == []
    y, p = run(program, **inputs)
    assert_close(y, reference(**inputs))
    assert_close(p @ inputs["v"], y)


def test_weights_that_are_not_linear_in_the_softmax_are_left_alone():
    program, inputs = tk.compile(written_out(weights="weights = Mul(p, p)")), qkv(20, 30, 2, 2)
    assert launches(program, "attention") == []
    powers = np.exp(inputs["q"] @ inputs["k"].swapaxes(2, 3) / 4)
    assert_close(run(program, **inputs)[0], (powers / powers.sum(-1, keepdims=True)) ** 2 @ inputs["v"])


def test_a_formula_that_divides_last():
    q, k, v = (
        te.placeholder((length, 32), name=name) for length, name in [(50, "q"), (300, "k"), (300, "v")]
    )
    d, j = te.reduce_axis((0, 32)), te.reduce_axis((0, 300))
    scores = te.compute((50, 300), lambda i, n: te.sum(q[i, d] * k[n, d], axis=d))
    largest = te.compute((50,), lambda i: te.max(scores[i, j], axis=j))
    powers = te.compute((50, 300), lambda i, n: te.exp(scores[i, n] - largest[i]))
    y = te.compute(
        (50, 32), lambda i, c: te.sum(powers[i, j] * v[j, c], axis=j) / te.sum(powers[i, j], axis=j)
    )
    inputs = qkv(50, 300, 1, 1, 32, 1)
    [actual] = run(swept(te.build([q, k, v], [y])), **{name: x[0, 0] for name, x in inputs.items()})
    assert_close(actual, reference(**inputs, scale=1)[0, 0], 1e-4)


@pytest.mark.parametrize("shapes", [None, {"q": (1, 4, 512, 16), "k": (1, 2, 512, 16), "v": (1, 2, 512, 16)}])
def test_no_tensor_has_an_axis_of_queries_and_one_of_keys(shapes):
    source = model(f"g ({ports()}) => (y) {{ y = Attention<is_causal = 1>(q, k, v) }}", opset=23)
    for tensor in stored(swept(source, shapes=shapes)):
        assert tensor["shape"].count(512) < 2 and not {"m", "n"} <= set(tensor["shape"])


@pytest.mark.parametrize("shape", [(0, 16), (0, 3, 16)])
def test_no_queries(shape):
    def unnormalised(q, k, v):
        scores = q @ k.T
        return tk.exp(scores - tk.max(scores, axis=-1, keepdims=True)) @ v

    assert tk.jit(unnormalised)(noise(*shape), noise(9, 16), noise(9, 16)).shape == shape


def test_a_mask_whose_length_is_checked_is_not_stored():
    text = """g (float[1,n,64] x) => (float y) {
        n = Shape<start=1, end=2>(x) total = Cast<to=6>(n) last = Sub(total, one)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=4>(x, x, x, , , last, total)
    }"""
    program, x = tk.compile(model(text, one=np.int32([1]))), noise(1, 70, 64)
    assert all(tensor["shape"].count("n") < 2 for tensor in stored(program))
    heads = x.reshape(70, 4, 16).swapaxes(0, 1)
    powers = np.tril(np.exp(heads @ heads.mT / 4))
    expected = (powers / powers.sum(-1, keepdims=True) @ heads).swapaxes(0, 1).reshape(x.shape)
    assert_close(run(program, x=x)[0], expected)
