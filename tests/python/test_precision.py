"""`precision="int8"` on ONNX models, with and without calibration."""

import pickle

import numpy as np
import pytest
from host_cpu import targets
from onnx import helper, numpy_helper
from onnx_text import assert_same, model, noise, run
from reports import integer_products, launches, weight_bytes
from resources import held, in_a_new_process
from small_runtime import run_all
from tensor_support import raises

import tensorkiln as tk
from bench.corpus import relative_error
from tensorkiln import cpp_extension

WIDTH, WORDS = 128, 500


def weights(*shape, seed):
    return noise(*shape, seed=seed) / np.float32(np.prod(shape[1:]) if len(shape) > 2 else shape[0]) ** 0.5


def perceptron(**replaced):
    constants = {"a": weights(WIDTH, 256, seed=1), "b": weights(WIDTH, 256, seed=2), "bias": noise(WIDTH)}
    return model(
        f"""g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
            h = MatMul(x, a)  t = Tanh(h)  y = Gemm<transB = 1>(t, b, bias) }}""",
        **constants | replaced,
    )


def language_model():
    """Its table is also its last layer."""
    return model(
        f"""g (int64[n] ids) => (float[n, {WORDS}] y) {{
            rows = Gather(table, ids)  x = LayerNormalization(rows, gain)
            h = MatMul(x, a)  t = Relu(h)  z = MatMul(t, b)  y = Gemm<transB = 1>(z, table) }}""",
        table=noise(WORDS, WIDTH, seed=3),
        gain=np.ones(WIDTH, np.float32),
        a=weights(WIDTH, 256, seed=1),
        b=weights(256, WIDTH, seed=2),
    )


def convolutions():
    return model(
        """g (float[n, 32, 12, 12] x) => (float[n, 64, 6, 6] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1)  b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1], group = 64>(b, w2)  d = Add(c, a)
            y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(d, w3) }""",
        w1=weights(64, 32, 3, 3, seed=1),
        w2=weights(64, 1, 3, 3, seed=2),
        w3=weights(64, 64, 3, 3, seed=3),
    )


def images(count=4):
    return ({"x": noise(2, 32, 12, 12, seed=10 + i)} for i in range(count))


# Each has a model, its calibration, its inputs and the number of its integer products.
CASES = {
    "perceptron": (perceptron, lambda: None, {"x": noise(9, WIDTH)}, 2),
    "language model": (language_model, lambda: None, {"ids": np.arange(9) * 50}, 3),
    "convolutions": (convolutions, lambda: None, {"x": noise(3, 32, 12, 12)}, 2),
    "calibrated": (convolutions, images, {"x": noise(3, 32, 12, 12)}, 2),
}
WITH_FLOAT_INPUTS = [name for name, case in CASES.items() if "x" in case[2]]


def quantised(name, **options):
    source, calibration, *_ = CASES[name]
    return tk.compile(source(), precision="int8", calibration=calibration(), **options)


@pytest.mark.parametrize("name", CASES)
def test_it_is_close_small_and_in_integers(name, tmp_path):
    source, _, inputs, products = CASES[name]
    full, program = tk.compile(source()), quantised(name)
    assert integer_products(program) == products
    assert integer_products(full) == 0
    assert 1e-4 < relative_error(run(program, **inputs)[0], run(full, **inputs)[0]) < 0.03
    assert weight_bytes(program) <= 0.4 * source().ByteSize()
    program.save(path := tmp_path / "m.kiln")
    full.save(full_path := tmp_path / "full.kiln")
    assert path.stat().st_size <= 0.5 * full_path.stat().st_size


@pytest.mark.parametrize("name", CASES)
def test_a_samples_result_does_not_depend_on_its_batch(name):
    program, [(port, batch)] = quantised(name), CASES[name][2].items()
    batch = batch.copy()
    batch[0] *= 1000 if port == "x" else 1
    [together] = run(program, **{port: batch})
    for i in range(len(batch)):
        assert_same(run(program, **{port: batch[i : i + 1]})[0], together[i : i + 1])


@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize("name", WITH_FLOAT_INPUTS)
def test_a_nan_comes_out_as_a_nan_of_its_own_sample(name, special):
    program, x = quantised(name), CASES[name][2]["x"].copy()
    [clean] = run(program, x=x)
    x[1].flat[77] = special
    [actual], [full] = run(program, x=x), run(CASES[name][0](), x=x)
    assert np.isnan(actual[1][np.isnan(full[1])]).all()
    assert np.isnan(actual[1]).any()
    assert_same(np.delete(actual, 1, 0), np.delete(clean, 1, 0))


@pytest.mark.parametrize("scale", [0, 1e-20, 1e20])
def test_measured_ranges_follow_inputs_of_any_size(scale):
    source, x = (
        model("g (float[n, 128] x) => (y) { y = MatMul(x, w) }", w=noise(128, 128)),
        noise(5, 128, seed=1),
    )
    [actual], [full] = run(tk.compile(source, precision="int8"), x=x * scale), run(source, x=x * scale)
    assert np.abs(actual - full).max() <= 0.03 * np.abs(full).max()


def test_a_few_large_channels_do_not_drown_the_rest():
    x, w = noise(16, 256), noise(256, 256, seed=1)
    x[:, 7], w[7] = 40, 0
    source = model("g (float[n, 256] x) => (y) { y = MatMul(x, w) }", w=w)
    # One range for each row, with no rotation, would be 0.09 off.
    assert relative_error(run(tk.compile(source, precision="int8"), x=x)[0], x @ w) < 0.035


def test_a_norms_large_channels_move_to_the_weights_and_siblings_still_share_their_codes():
    gain, x = np.ones(256, np.float32), noise(16, 256)
    gain[[7, 200]] = 30
    a, b = (noise(256, 256, seed=seed) / gain[:, None] for seed in (1, 2))
    text = """g (float[n, 256] x) => (y, z) {
        h = LayerNormalization(x, gain)  y = MatMul(h, a)  z = MatMul(h, b) }"""
    program = tk.compile(source := model(text, gain=gain, a=a, b=b), precision="int8")
    # Without smoothing it is 0.022 off.
    assert relative_error(run(program, x=x)[0], run(source, x=x)[0]) < 0.014
    assert len(launches(program, "siblings")) == 1


@pytest.mark.parametrize("name", CASES)
def test_what_is_saved_gives_the_same_bits_and_compiles_again_in_integers(name, tmp_path):
    program, (*_, inputs, products) = quantised(name), CASES[name]
    [expected] = run(program, **inputs)
    assert_same(run(pickle.loads(pickle.dumps(program)), **inputs)[0], expected)
    program.save(path := tmp_path / "m.kiln", target="neon-dot")
    loaded = tk.load(path)
    assert integer_products(loaded) == products
    assert_same(run(loaded, **inputs)[0], expected)


def test_it_runs_in_the_small_runtime(tmp_path):
    programs, files = {name: quantised(name) for name in CASES}, {}
    for name, program in programs.items():
        program.save(path := tmp_path / "m.kiln")
        files[name] = path.read_bytes(), CASES[name][2]
    for name, result in in_a_new_process(run_all, cpp_extension.library_paths()[0], files).items():
        assert not isinstance(result, str), result
        assert_same(result[0], run(programs[name], **CASES[name][2])[0])


@pytest.mark.parametrize("name", CASES)
def test_each_target_and_each_choice_of_passes_is_as_close(name, monkeypatch):
    source, _, inputs, _ = CASES[name]
    [expected] = run(source(), **inputs)
    for disabled in ["all", "integers", "quantising", "fusion", "packing", "layout", "rows"]:
        assert relative_error(run(quantised(name, disable=[disabled]), **inputs)[0], expected) < 0.03, (
            disabled
        )
    for target in targets():
        monkeypatch.setenv("TENSORKILN_TARGET", target)
        assert relative_error(run(quantised(name), **inputs)[0], expected) < 0.03, target


def test_a_layer_that_would_not_get_faster_stays_in_float():
    source = model(
        "g (float[n, 8] x) => (y) { h = MatMul(x, thin)  y = MatMul(h, wide) }",
        thin=noise(8, 256),
        wide=noise(256, 512),
    )
    assert integer_products(tk.compile(source, precision="int8")) == 1


def test_a_weight_that_is_not_finite_stays_in_float():
    a = weights(WIDTH, 256, seed=1)
    a[3, 5] = np.inf
    source, x = perceptron(a=a), noise(4, WIDTH)
    program = tk.compile(source, precision="int8")
    assert integer_products(program) == 1
    assert relative_error(run(program, x=x)[0], run(source, x=x)[0]) < 0.03


def test_calibration_finds_the_layer_to_leave_in_float():
    # The head takes small differences of large features, which eight bits would lose.
    head = weights(WIDTH, 32, seed=9)
    body = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(6))
    source = model(
        f"g (float[n, {WIDTH}] h0) => (y) {{ {body}  raised = Add(h6, level)  y = MatMul(raised, head) }}",
        level=np.float32(50),
        head=head - head.mean(axis=0),
        **{f"w{i}": weights(WIDTH, WIDTH, seed=i) for i in range(6)},
    )
    x = noise(16, WIDTH)
    [expected] = run(source, h0=x)
    assert relative_error(run(tk.compile(source, precision="int8"), h0=x)[0], expected) > 0.2
    program = tk.compile(source, precision="int8", calibration=[{"h0": noise(16, WIDTH, seed=1)}])
    assert integer_products(program) == 6
    assert relative_error(run(program, h0=x)[0], expected) < 0.05


def growth_while_calibrating():
    sizes = []

    def samples():
        for i in range(120):
            if i in (20, 119):
                sizes.append(held())
            yield {"x": np.full((32, 32, 12, 12), i, np.float32)}

    tk.compile(convolutions(), precision="int8", calibration=samples())
    return sum(sizes[1][kind] - sizes[0][kind] for kind in ("heap", "mapped"))


def test_calibration_does_not_keep_its_samples():
    assert in_a_new_process(growth_while_calibrating) < 4 << 20  # Those hundred take 56 MiB.


def test_a_product_in_a_loop_is_quantised():
    source = model(
        f"""g (float[n, {WIDTH}] x) => (y) {{
            y = Loop(count, yes, x) <body = b (int64 i, bool c, float[n, {WIDTH}] h) => (bool d, e) {{
                d = Identity(c)  p = MatMul(h, w)  e = Tanh(p) }}> }}""",
        w=weights(WIDTH, WIDTH, seed=1),
        count=3,
        yes=True,
    )
    x = noise(8, WIDTH, seed=2)
    for calibration in None, [{"x": x}]:
        program = tk.compile(source, precision="int8", calibration=calibration)
        assert integer_products(program) == 1
        assert relative_error(run(program, x=x)[0], run(source, x=x)[0]) < 0.04


def test_a_float16_model_keeps_the_types_of_its_ports():
    w, x = weights(WIDTH, 256, seed=1).astype(np.float16), noise(4, WIDTH).astype(np.float16)
    program = tk.compile(
        model(f"g (float16[n, {WIDTH}] x) => (y) {{ y = MatMul(x, w) }}", w=w), precision="int8"
    )
    [y] = run(program, x=x)
    assert (y.dtype, integer_products(program)) == (np.float16, 1)
    assert relative_error(y, x.astype(float) @ w.astype(float)) < 0.03


def test_a_lookup_in_a_quantised_table_is_still_checked():
    with pytest.raises(IndexError, match=f"index {WORDS} is out of range"):
        run(quantised("language model"), ids=[3, WORDS])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int7"}, "precision is 'int7', expected 'int8'"),
        ({"calibration": [{"x": noise(1, WIDTH)}]}, "calibration needs precision='int8'"),
        ({"precision": "int8", "calibration": []}, "it has no inputs"),
        (
            {"precision": "int8", "calibration": [{"z": noise(1, WIDTH)}]},
            "item 0: there is no input named 'z'",
        ),
        ({"precision": "int8", "calibration": [{"x": noise(1, WIDTH)}, {"x": noise(1, 5)}]}, "item 1: "),
    ],
)
def test_mistaken_options_are_named(options, message):
    with raises(ValueError, message):
        tk.compile(perceptron(), **options)


def of_layers(body, inputs="", **constants):
    """The weights `w` and `v` have one tap, and `wide` three."""
    weights = {
        "w": noise(64, 64, 1, seed=1) / 8,
        "v": noise(64, 64, 1, seed=2) / 8,
        "wide": noise(64, 64, 3) / 14,
    }
    return model(f"g (float[2, 64, 20] x{inputs}) => (y) {{ {body} }}", **weights, **constants)


def both_ways(source, typical, feed, calibrates):
    program = tk.compile(source, precision="int8", calibration=[typical] if calibrates else None)
    assert "int8 by" in program.explain()
    return run(program, **feed)[0], run(tk.compile(source), **feed)[0]


@pytest.mark.parametrize("calibrates", [False, True])
@pytest.mark.parametrize("other", [1000, np.nan])
def test_samples_stay_apart_through_a_reshape(calibrates, other):
    body = """t = Transpose<perm = [0, 2, 1]>(x)  rows = Reshape(t, flat)  a = MatMul(rows, m)
        b = Reshape(a, back)  c = Transpose<perm = [0, 2, 1]>(b)  y = Conv<pads = [1, 1]>(c, wide)"""
    source, x = of_layers(body, flat=[40, 64], back=[2, 20, 64], m=noise(64, 64) / 8), noise(2, 64, 20)
    ours, exact = both_ways(source, {"x": x}, {"x": x * np.float32([1, other])[:, None, None]}, calibrates)
    assert relative_error(ours[0], exact[0]) < 0.03 and np.isnan(ours[1]).all() == np.isnan(other)


@pytest.mark.parametrize("calibrates", [False, True])
@pytest.mark.parametrize("pads", [0, 1])
def test_what_a_slice_leaves_out_changes_nothing(calibrates, pads):
    source = of_layers(
        f"a = Slice(x, start, end, axis)  y = Conv<pads = {[pads] * 2}>(a, wide)",
        start=[0],
        end=[12],
        axis=[2],
    )
    x = noise(2, 64, 20)
    x[0, :, 12:], x[1, :, 12:] = 1000, np.nan
    assert relative_error(*both_ways(source, {"x": x}, {"x": x}, calibrates)) < 0.03


@pytest.mark.parametrize("calibrates", [False, True])
def test_a_nan_that_the_model_masks_spoils_nothing(calibrates):
    body = "a = Conv<pads = [1, 1]>(x, wide)  bad = IsNaN(a)  b = Where(bad, zero, a)  y = Conv(b, v)"
    x, z = noise(2, 64, 20), noise(2, 64, 20)
    z[0, 5, 7] = np.nan
    assert (
        relative_error(*both_ways(of_layers(body, zero=np.float32(0)), {"x": x}, {"x": z}, calibrates)) < 0.03
    )


def test_a_nan_that_arises_between_two_layers_is_kept():
    source = of_layers("a = Conv(x, w)  b = Add(a, m)  c = Sub(b, m)  y = Conv(c, v)", ", float[2, 1, 20] m")
    x, m = noise(2, 64, 20), np.ones((2, 1, 20), np.float32)
    ours, _ = both_ways(
        source, {"x": x, "m": m}, {"x": x, "m": m * np.float32([np.inf, 1])[:, None, None]}, True
    )
    assert np.isnan(ours[0]).all() and np.isfinite(ours[1]).all()


@pytest.mark.parametrize("terms", [100, 128])
def test_calibration_leaves_a_products_rows_their_own_ranges(terms):
    source, x = (
        model(f"g (float[4, {terms}] x) => (y) {{ y = MatMul(x, w) }}", w=noise(terms, 128)),
        noise(4, terms),
    )
    assert relative_error(*both_ways(source, {"x": x}, {"x": 10 * x}, True)) < 0.02


@pytest.mark.parametrize("kind", ["mask", "indices"])
def test_a_table_that_is_no_embedding_stays_exact(kind):
    masked = np.triu(np.full((64, 64), -1e4, np.float32), 1) + noise(64, 64)
    table = masked if kind == "mask" else np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    program = tk.compile(model("g (int64[3] i) => (y) { y = Gather(t, i) }", t=table), precision="int8")
    assert_same(run(program, i=np.int64([3, 9, 41]))[0], table[[3, 9, 41]])


def test_a_constant_node_is_a_weight_too():
    source = model("g (float[8, 256] x) => (y) { y = MatMul(x, w) }")
    source.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(noise(256, 256)))
    )
    assert relative_error(*both_ways(source, None, {"x": noise(8, 256)}, False)) < 0.02


def test_activations_that_are_stored_by_heads_get_the_fast_transform():
    text = """g (float[4, n, 32] heads, float[n, 128] x) => (y) {
        t = Transpose<perm = [1, 0, 2]>(heads)  joined = Reshape(t, rows)  a = Add(joined, x)
        b = LayerNormalization(a, gain)  c = MatMul(b, w)  y = Add(c, b) }"""
    weights = {"rows": [-1, 128], "gain": np.ones(128, np.float32), "w": noise(128, 128)}
    assert len(launches(tk.compile(model(text, **weights), precision="int8"), "butterflies")) == 1
