"""A program holds each weight once, shares it with its variants, and saves it without compiling."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from host_cpu import target_for
from kiln_outsider import sections_of
from onnx import external_data_helper, helper
from onnx_text import assert_close, assert_same, model, noise, run
from resources import growth, held, in_a_new_process

import tensorkiln as tk

MIB = 1 << 20
K, N = 1024, 1000  # The last panel is not full.
X, IDS = {"x": noise(3, K)}, {"ids": np.array([5, N - 1, -2, 64])}
PRODUCT, TIED = f"g (float[n, {K}] x) => (float y)", "g (int64[n] ids) => (float y)"
QUANTISE = {"s": np.float32(0.05), "z": np.uint8(128)}


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max + 1, shape, np.int16).astype(dtype)


def gguf_blocks(elements, size):
    """With no byte that would make a scale huge or NaN."""
    return codes(np.uint8, K * N // elements * size) & 0xBB


def nbits():
    return {"w": codes(np.uint8, N, K // 32, 16), "scales": noise(N, K // 32)}


NBITS = f"com.microsoft.MatMulNBits<K = {K}, N = {N}, bits = 4, block_size = 32>"
GGUF = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q8_0": (32, 34),
    "iq4_nl": (32, 18),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q6_k": (256, 210),
    "iq4_xs": (256, 136),
}
# For each kind of file: its graph, its weights and its inputs.
FILES = {
    "float32": (PRODUCT + "{ y = MatMul(x, w) }", lambda: {"w": noise(K, N)}, X),
    "transposed": (PRODUCT + "{ y = Gemm<transB = 1>(x, w) }", lambda: {"w": noise(N, K)}, X),
    "float16": (
        PRODUCT + "{ f = Cast<to = 1>(w) y = MatMul(x, f) }",
        lambda: {"w": noise(K, N).astype(np.float16)},
        X,
    ),
    "heads": (
        PRODUCT + '{ y = Einsum<equation = "nk,hkd->nhd">(x, w) }',
        lambda: {"w": noise(10, K, 100)},
        X,
    ),
    "slices": (
        PRODUCT + "{ a, b = Split<axis = 1>(w, parts) p = MatMul(x, a) h = Relu(p) y = MatMul(h, c) "
        "c = Transpose(b) }",
        lambda: {"w": noise(K, N), "parts": np.array([N // 2, N // 2])},
        X,
    ),
    "fused projection": (
        PRODUCT + "{ p = MatMul(x, w) a, b = Split<axis = 1>(p, parts) g = Relu(a) y = Mul(g, b) }",
        lambda: {"w": noise(K, 1024), "parts": np.array([512, 512])},
        X,
    ),
    "convolution": (
        "g (float[n, 256, 5, 5] x) => (float y) { y = Conv<strides = [2, 2]>(x, w) }",
        lambda: {"w": noise(250, 256, 3, 3)},
        {"x": noise(1, 256, 5, 5)},
    ),
    "tied": (
        TIED + "{ rows = Gather(w, ids) t = Transpose(w) y = MatMul(rows, t) }",
        lambda: {"w": noise(N, K)},
        IDS,
    ),
    "qdq": (
        PRODUCT + "{ q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) "
        "b = DequantizeLinear<axis = 1>(w, scales) y = MatMul(a, b) }",
        lambda: {"w": codes(np.int8, K, N), "scales": noise(N), **QUANTISE},
        X,
    ),
    "qdq convolution": (
        "g (float[n, 512, 5, 5] x) => (float y) "
        "{ f = DequantizeLinear<axis = 0>(w, scales) y = Conv<pads = [1, 1, 1, 1]>(x, f) }",
        lambda: {"w": codes(np.int8, 250, 512, 3, 3), "scales": noise(250)},
        {"x": noise(1, 512, 5, 5)},
    ),
    "MatMulInteger": (
        PRODUCT + "{ q, step, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, zero, wz) }",
        lambda: {"w": codes(np.int8, K, N), "wz": codes(np.int8, N)},
        X,
    ),
    "QLinearMatMul": (
        PRODUCT + "{ q = QuantizeLinear(x, s, z) y = QLinearMatMul(q, s, z, w, ws, z, s, z) }",
        lambda: {"w": codes(np.uint8, K, N), "ws": np.float32(1e-3), **QUANTISE},
        X,
    ),
    "QLinearConv": (
        "g (float[n, 512, 5, 5] x) => (float y) "
        "{ q = QuantizeLinear(x, s, z) y = QLinearConv(q, s, z, w, ws, z, s, z) }",
        lambda: {"w": codes(np.uint8, 250, 512, 3, 3), "ws": np.float32(1e-3), **QUANTISE},
        {"x": noise(1, 512, 5, 5)},
    ),
    "tied int8": (
        TIED + "{ f = DequantizeLinear<axis = 0>(w, scales) rows = Gather(f, ids) t = Transpose(f) "
        "y = MatMul(rows, t) }",
        lambda: {"w": codes(np.int8, N, K), "scales": noise(N)},
        IDS,
    ),
    "int4": (
        PRODUCT + "{ f = DequantizeLinear<axis = 0, block_size = 32>(w, scales) y = MatMul(x, f) }",
        lambda: {"w": codes(ml_dtypes.int4, K, N), "scales": noise(K // 32, N)},
        X,
    ),
    "tied int4": (
        TIED + "{ f = DequantizeLinear<axis = 1, block_size = 32>(w, scales) rows = Gather(f, ids) "
        "y = Gemm<transB = 1>(rows, f) }",
        lambda: {"w": codes(ml_dtypes.uint4, N, K), "scales": noise(N, K // 32)},
        IDS,
    ),
    "MatMulNBits": (PRODUCT + f"{{ y = {NBITS}(x, w, scales) }}", nbits, X),
    "tied MatMulNBits": (
        TIED + "{ table = Reshape(w, shape) "
        "rows = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(table, ids, scales) "
        f"y = {NBITS}(rows, w, scales) }}",
        lambda: {**nbits(), "shape": np.array([N, K // 2])},
        IDS,
    ),
    **{
        name: (
            PRODUCT + f'{{ f = DequantizePacked<format = "gguf:{name}", shape = [{N}, {K}]>(w) '
            "y = Gemm<transB = 1>(x, f) }",
            lambda block=block: {"w": gguf_blocks(*block)},
            X,
        )
        for name, block in GGUF.items()
    },
}


def file_of(kind):
    text, weights, _ = FILES[kind]
    source = model(text, opset=29, ir_version=11, **weights())
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source


def bytes_held(make):
    """By the object that `make` gives, without the library's first-use state."""
    make()
    tk.empty_cache()
    before = held()
    kept = make()
    tk.empty_cache()
    grown = growth(before)
    del kept
    return grown["heap"] + grown["mapped"]


def copies_held(kind):
    source = file_of(kind).SerializeToString()
    saved = pickle.dumps(tk.compile(source))
    size = len(source)
    return bytes_held(lambda: tk.compile(source)) / size, bytes_held(lambda: pickle.loads(saved)) / size


def all_copies_held():
    return {kind: copies_held(kind) for kind in FILES}


def test_each_weight_is_held_once_by_a_compiled_program_and_by_a_loaded_one():
    copies = in_a_new_process(all_copies_held)
    assert {
        kind: counts for kind, counts in copies.items() if not 0.9 < min(counts) <= max(counts) < 1.35
    } == {}


@pytest.mark.parametrize("kind", FILES)
def test_packing_changes_no_result_and_is_undone_exactly(kind, tmp_path):
    source, inputs = file_of(kind), FILES[kind][2]
    program = tk.compile(source)
    (expected,) = run(tk.compile(source, disable=["packing"]), **inputs)
    # The order of the sums differs.
    np.testing.assert_allclose(run(program, **inputs)[0], expected, atol=1e-5 * np.abs(expected).max())

    loaded = pickle.loads(pickle.dumps(program))
    assert_same(run(loaded, **inputs)[0], run(program, **inputs)[0])
    loaded.save(tmp_path / "m.kiln")
    saved = sections_of((tmp_path / "m.kiln").read_bytes())["weights"]
    # Those of four bits are paired along another axis.
    whole = [weight for weight in source.graph.initializer if "int4" not in kind or weight.name != "w"]
    assert [weight.name for weight in whole if weight.raw_data not in saved] == []
    assert len(saved) < 1.01 * source.ByteSize()


def test_a_lookup_in_a_packed_table_is_still_checked():
    with pytest.raises(IndexError, match=f"index {N} is out of range"):
        run(file_of("tied"), ids=[3, N])


def peak_of(call):
    """The most resident bytes during the call, above those before it."""

    def status(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    tk.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def layers(inputs, first, last="y = Identity(h16)", width=1024, **constants):
    """Sixteen layers, with 64 MiB of weights at the default width."""
    weights = {f"w{i}": noise(width, width, seed=i) / 32 for i in range(16)}
    body = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(16))
    text = f"g ({inputs}) => (float y) {{ {first} {body} {last} }}".replace("WIDTH", str(width))
    return model(text, **weights, **constants)


def ones(rows, width):
    return np.ones((rows, width), np.float32)


# For each kind of variant: its graph, a usual run and one that needs the variant.
VARIANTS = {
    "shared dimension": lambda width: (
        layers("float[n, WIDTH] x, float[n, WIDTH] z", "h0 = Add(x, z)", width=width),
        {"x": ones(2, width), "z": ones(2, width)},
        {"x": ones(2, width), "z": ones(1, width)},
    ),
    "specialisation key": lambda width: (
        layers("float[n, WIDTH] x, int64[1] axes", "h0 = Neg(x)", "y = ReduceSum(h16, axes)", width),
        {"x": ones(2, width), "axes": [0]},
        {"x": ones(2, width), "axes": [1]},
    ),
    "one row": lambda width: (
        layers("float[n, WIDTH, WIDTH] x, int64[k] axes", "h0 = ReduceMean(x, axes) ", width=width),
        {"x": ones(width, width)[None], "axes": [0]},
        {"x": ones(width, width)[None], "axes": [0, 1]},
    ),
    "default value": lambda width: (
        layers("float[n, WIDTH] x, int64[1] a", "h0 = Neg(x)", "y = ReduceSum(h16, a)", width, a=[0]),
        {"x": ones(2, width)},
        {"x": ones(2, width), "a": [1]},
    ),
    "rare size": lambda width: (
        layers("float[n, WIDTH] x, float[m, WIDTH] z", "h0 = Neg(x)", EINSUM, width),
        {"x": ones(2, width), "z": ones(2, width)},
        {"x": ones(2, width), "z": ones(1, width)},
    ),
}
EINSUM = 'y = Einsum<equation = "ij,ij->i">(h16, z)'


def peak_of_a_variant(kind, is_loaded):
    # Small weights first, to bring in the compiler's code.
    for width in 32, 1024:
        source, usual, special = VARIANTS[kind](width)
        program = tk.compile(source)
        program = pickle.loads(pickle.dumps(program)) if is_loaded else program
        run(program, **usual)
        results = []

        def requests(program=program, special=special, results=results):
            with ThreadPoolExecutor(8) as pool:
                results += pool.map(lambda _: run(program, **special)[0], range(8))

        if width == 1024:
            run(tk.compile(VARIANTS[kind](32)[0], cache=False), **VARIANTS[kind](32)[2])
        peak = peak_of(requests)
    assert re.search("specialisations: [12] compiled", program.explain())
    assert_close(results[0], run(tk.compile(source, disable=["packing"]), **special)[0], 1e-3)
    return peak


@pytest.mark.parametrize(("kind", "is_loaded"), [*((kind, False) for kind in VARIANTS), ("rare size", True)])
def test_a_variant_copies_no_weight(kind, is_loaded):
    assert in_a_new_process(peak_of_a_variant, kind, is_loaded) < 24 * MIB


def held_after_the_first_run():
    source, usual, _ = VARIANTS["specialisation key"](512)

    def compile_and_run():
        program = tk.compile(source)
        run(program, **usual)
        program.release_memory()
        return program

    return bytes_held(compile_and_run)


def test_a_program_that_is_compiled_when_it_runs_gives_up_its_unpacked_weights():
    assert 16 * MIB <= in_a_new_process(held_after_the_first_run) < 20 * MIB


def peaks_of_saving(path):
    program = tk.compile(layers("float[n, WIDTH] h0", ""))
    tk.compile(layers("float[n, WIDTH] h0", "", width=32), cache=False).save(path, target=target_for(1))
    return [
        peak_of(lambda: program.save(path)),
        peak_of(lambda: program.save(path, target=target_for(1))),
        peak_of(program.__reduce__) - 64 * MIB,
    ]


def test_saving_streams_the_weights(tmp_path):
    assert max(in_a_new_process(peaks_of_saving, tmp_path / "m.kiln")) < 16 * MIB


def test_saving_and_pickling_compile_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TENSORKILN_DUMP", "time")
    program = tk.compile(file_of("float32"))
    assert "kernels" in capfd.readouterr().err
    program.save(tmp_path / "m.kiln")
    pickle.loads(pickle.dumps(tk.load(tmp_path / "m.kiln")))
    assert capfd.readouterr().err == ""


def test_a_variant_that_fails_to_compile_is_remembered():
    calls = []

    @tk.custom_op("local", "Counted")
    def counted(x):
        calls.append(x.shape)
        return x + 1

    program = tk.compile(
        model("g (float[] x) => (float[] y) { a = local.Counted(x) [last] y = Transpose<perm = [0]>(a) }")
    )
    counts = []
    for _ in range(2):
        with pytest.raises(ValueError, match="node 'last'"):
            program(ones(2, 2))
        counts.append(len(calls))
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_defaults_that_share_their_bytes_keep_their_own_types_in_a_variant(dtype, tmp_path):
    first = np.arange(12, dtype=np.float32).reshape(2, 6)
    second = first.reshape(3, 4).view(np.float32 if dtype == "float" else np.int32)
    text = f"""g (float[p, q] a, {dtype}[r, s] b, int64[1] axes) => (y, z) {{
        y = ReduceMax(a, axes)  z = ReduceMax(b, axes)
    }}"""
    source = model(text, a=first, b=second)
    (tmp_path / "shared.bin").write_bytes(first.tobytes())
    for default in source.graph.initializer:
        external_data_helper.set_external_data(default, "shared.bin", 0, first.nbytes)
        default.ClearField("raw_data")
    (tmp_path / "shared.onnx").write_bytes(source.SerializeToString())
    y, z = run(tmp_path / "shared.onnx", axes=[0])
    assert_same(y, first.max(0, keepdims=True))
    assert_same(z, second.max(0, keepdims=True))
