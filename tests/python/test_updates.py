"""An output that is an input with new rows may be that input's own memory."""

import ctypes
import mmap
import pickle

import numpy as np
import pytest
from onnx import helper
from onnx_text import assert_close, assert_same, model, noise, run
from reports import launches, steps

import tensorkiln as tk
from tensorkiln import ort, te

ATTENTION = """g (float[b, 3, n, 16] past, float[b, 3, m, 16] x)
    => (float[b, 3, t, 16] present, float[b, 3, m, 16] y) {
    fresh = Relu(x)
    present = Concat<axis = 2>(past, fresh)
    keys = Transpose<perm = [0, 1, 3, 2]>(present)
    scores = MatMul(x, keys)
    y = MatMul(scores, present)
}"""


@pytest.fixture(scope="module", params=[[], ["all"]], ids=["optimised", "plain"])
def program(request):
    return tk.compile(model(ATTENTION), disable=request.param)


def check_step(program, past, x, out):
    present = np.concatenate([past, np.maximum(x, 0)], axis=2)
    results = program.run({"past": past, "x": x}, out=out)
    assert_same(results["present"].numpy(), present)
    assert_close(results["y"].to("cpu").numpy(), x @ present.swapaxes(2, 3) @ present, 1e-3)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (2, 0, 1, 3), (0, 1, 3, 2)])
def test_a_cache_grows_in_place(program, batch, layout):
    shape = np.array([batch, 3, 40, 16])
    cache = np.full(shape[list(layout)], np.nan, np.float32).transpose(np.argsort(layout))
    length = 0
    for step in [1, 1, 7, 0, 1, 20]:
        x = noise(batch, 3, step, 16, seed=length)
        check_step(program, cache[:, :, :length], x, {"present": cache[:, :, : length + step]})
        length += step
        assert np.isnan(cache[:, :, length:]).all()


def test_either_side_may_be_elsewhere_or_have_other_room(program):
    x, roomy = noise(2, 3, 2, 16), noise(2, 3, 9, 16)
    for past in [
        roomy[:, :, :5],
        roomy[:, :, 4:],
        roomy[:, :, ::2],
        roomy[::-1, :, :5],
        roomy[:, :, :5].copy(),
    ]:
        for out in [{}, {"present": noise(2, 3, 7, 16)}, {"present": noise(2, 3, 12, 16)[:, :, 3:10]}]:
            check_step(program, past, x, out)


def test_the_prefix_is_not_written_and_the_room_is_not_read(device):
    """The first page of each head is read-only, and its last cannot be touched at all."""
    rows = mmap.PAGESIZE // 64
    cache = np.frombuffer(mmap.mmap(-1, 9 * mmap.PAGESIZE), np.float32).reshape(1, 3, 3 * rows, 16)
    cache[:, :, :rows] = noise(1, 3, rows, 16)
    protect = ctypes.CDLL(None).mprotect
    for head in cache[0]:
        assert protect(ctypes.c_void_p(head.ctypes.data), mmap.PAGESIZE, mmap.PROT_READ) == 0
        assert protect(ctypes.c_void_p(head[2 * rows :].ctypes.data), mmap.PAGESIZE, 0) == 0
    out = {"present": cache[:, :, : 2 * rows]}
    check_step(tk.compile(model(ATTENTION), device=device), cache[:, :, :rows], noise(1, 3, rows, 16), out)


def test_fixed_shapes_and_several_parts():
    program = tk.compile(
        model("g (int8[2, 1] a, int8[2, 2] b) => (int8[2, 5] y) { y = Concat<axis = 1>(a, b, b) }")
    )
    cache = np.arange(12, dtype=np.int8).reshape(2, 6)
    program.run({"a": cache[:, :1], "b": np.int8([[-1, -2], [-3, -4]])}, out={"y": cache[:, :5]})
    assert cache.tolist() == [[0, -1, -2, -1, -2, 5], [6, -3, -4, -3, -4, 11]]


def test_any_other_overlap_is_refused(program):
    cache = noise(2, 3, 9, 16)
    before, x = cache.copy(), noise(2, 3, 1, 16)
    for past, fed, out in [
        (cache[:, :, 1:5], x, cache[:, :, :5]),
        (cache[:, :, :8:2], x, cache[:, :, :5]),
        (cache[:, :, :4], cache[:, :, 4:5], cache[:, :, :5]),
    ]:
        with pytest.raises(ValueError, match="'present' overlaps input"):
            program.run({"past": past, "x": fed}, out={"present": out})
    assert_same(cache, before)


SCATTER = """g (float[b, 2, 9, 4] cache, float[b, 2, m, 4] x, int64[b] at) => (y, total%s) {
    y = TensorScatter(cache, x, at)  total = ReduceSum(y)  old = Neg(cache) }"""


@pytest.mark.parametrize("place", ["same", "other", "none"])
def test_each_sample_has_its_rows_written_where_its_data_says(place):
    program, cache, x = (
        tk.compile(model(SCATTER % "", opset=24)),
        noise(2, 2, 9, 4),
        noise(2, 2, 3, 4, seed=1),
    )
    expected = cache.copy()
    expected[0, :, 6:], expected[1, :, :3] = x
    out = {"same": {"y": cache}, "other": {"y": np.empty_like(cache)}, "none": {}}[place]
    results = program.run({"cache": cache, "x": x, "at": np.array([6, 0])}, out=out)
    assert_same(results["y"].numpy(), expected)
    assert results["total"].item() == pytest.approx(expected.sum(), abs=1e-4)
    assert np.array_equal(cache, expected) == (place == "same")


def test_rows_that_do_not_fit_leave_the_cache_alone():
    program, cache = tk.compile(model(SCATTER % "", opset=24)), noise(2, 2, 9, 4)
    with pytest.raises(IndexError, match="where update fits"):
        program.run({"cache": cache, "x": noise(2, 2, 3, 4), "at": np.array([0, 7])}, out={"y": cache})
    assert_same(cache, noise(2, 2, 9, 4))


def test_old_rows_that_something_else_reads_are_not_overwritten():
    program, cache = tk.compile(model(SCATTER % ", old", opset=24)), noise(2, 2, 9, 4)
    with pytest.raises(ValueError, match="'y' overlaps input"):
        program.run({"cache": cache, "x": noise(2, 2, 3, 4), "at": np.array([0, 1])}, out={"y": cache})


@pytest.mark.parametrize("start", [-(2**62), -3, -1, 0, 4, 5, 6, 2**62])
def test_a_formula_drops_the_rows_that_fall_outside(start):
    cache, x, at = (
        te.placeholder((6, 3), name="cache"),
        te.placeholder((2, 3), name="x"),
        te.placeholder((), "int64"),
    )
    y = te.compute(
        (6, 3),
        lambda t, c: te.if_then_else((t >= at()) & (t < at() + 2), x[t - at(), c], cache[t, c]),
        name="y",
    )
    program, memory, rows = te.build([cache, x, at], [y]), noise(8, 3), noise(2, 3, seed=1)
    expected = memory.copy()
    for t in range(max(start, 0), min(start + 2, 6)):
        expected[1 + t] = rows[t - start]
    program.run({"cache": memory[1:7], "x": rows, "placeholder": np.array(start)}, out={"y": memory[1:7]})
    assert_same(memory, expected)


def test_one_branch_extends_in_place_and_the_other_replaces():
    program = tk.compile(
        model("""g (float[2, n, 4] past, float[2, m, 4] x, bool later) => (float[2, ?, 4] present) {
            present = If(later) <then_branch = a () => (joined) { joined = Concat<axis = 1>(past, x) },
                else_branch = b () => (first) { mean = ReduceMean(past)  first = Add(x, mean) }> }""")
    )
    assert len(steps(program, "update")) == 1
    cache, x = noise(2, 9, 4), noise(2, 3, 4, seed=1)
    for later in False, True:
        past = cache[:, :3].copy()
        expected = np.concatenate([past, x], 1) if later else x + past.mean()
        results = program.run(
            {"past": cache[:, :3], "x": x, "later": np.array(later)}, out={"present": cache}
        )
        assert_close(results["present"].numpy(), expected)
        assert_close(cache[:, : expected.shape[1]], expected)


def grouped_query_attention(dtype):
    """ONNX Runtime GenAI's builder leaves the size of a head as a name."""
    source = model(
        f"""g ({dtype}[b, m, 128] q, {dtype}[b, m, 64] k, {dtype}[b, m, 64] v, {dtype}[b, 2, n, size] keys,
               {dtype}[b, 2, n, 32] values, int32[b] last, int32 total) => (y, new_keys, new_values) {{
            y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
                q, k, v, keys, values, last, total) }}"""
    )
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float16, "float16")])
@pytest.mark.parametrize(("count", "before"), [(1, [600, 3]), (20, [0, 0]), (5, [70])])
def test_a_shared_buffer_gets_only_the_new_tokens_through_io_binding(dtype, name, count, before):
    session, batch = ort.InferenceSession(grouped_query_attention(name).SerializeToString()), len(before)
    feed = {
        it: noise(batch, count, size, seed=size + i).astype(dtype)
        for i, (it, size) in enumerate(zip("qkv", (128, 64, 64), strict=True))
    }
    feed |= {"last": np.int32(before) + count - 1, "total": np.array(max(before) + count, np.int32)}
    caches = {it: noise(batch, 2, 700, 32, seed=len(it)).astype(dtype) for it in ("keys", "values")}
    for cache in caches.values():
        for sample, length in enumerate(before):
            cache[sample, :, length:] = np.nan
    y, *expected = run(tk.compile(grouped_query_attention(name), disable="all"), **feed, **caches)

    binding = session.io_binding()
    for key, array in (feed | caches).items():
        binding.bind_cpu_input(key, array)
    binding.bind_output("y")
    for key, array in caches.items():
        binding.bind_ortvalue_output(f"new_{key}", ort.OrtValue.ortvalue_from_numpy(array))
    session.run_with_iobinding(binding)
    assert_close(binding.get_outputs()[0].numpy(), y, 1e-5 if dtype is np.float32 else 2e-3)
    for cache, whole in zip(caches.values(), expected, strict=True):
        for sample, length in enumerate(before):
            assert_same(cache[sample, :, : length + count], whole[sample, :, : length + count])
            assert (
                np.isnan(cache[sample, :, length + count :]).all()
                and not whole[sample, :, length + count :].any()
            )


@pytest.mark.parametrize("axis", [0, 1])
def test_new_rows_that_are_an_input_are_copied_once(axis, device):
    source = model(f"g (float[m, n] a, float[m, n] b) => (y) {{ y = Concat<axis = {axis}>(a, b) }}")
    program = pickle.loads(pickle.dumps(tk.compile(source, device=device)))
    assert launches(program) == []
    for shape in (5, 7), (0, 3), (300, 1):
        a, b = noise(*shape), noise(*shape[::-1], seed=1).T
        assert_same(run(program, a=a, b=b)[0], np.concatenate([a, b], axis))


PARTS = {
    "inputs": ("y = Concat<axis = 1>(a, b, b)", lambda b: np.concatenate([b, b], 1)),
    "pointwise": ("c = Neg(b)  y = Concat<axis = 1>(a, c)", lambda b: -b),
    "rows": (
        "c = Softmax(b)  y = Concat<axis = 1>(a, c)",
        lambda b: np.exp(b) / np.exp(b).sum(2, keepdims=True),
    ),
    "product": (
        "t = Transpose<perm = [0, 2, 1]>(b)  s = MatMul(b, t)  c = MatMul(s, b)  y = Concat<axis = 1>(a, c)",
        lambda b: b @ b.swapaxes(1, 2) @ b,
    ),
}


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("sizes", [("k", "n", "m"), (3, 5, 1), (3, "n", 9), (1, 5, 2)], ids=str)
def test_computed_rows_are_stored_straight_in_the_output(parts, sizes):
    text, new_rows = PARTS[parts]
    k, n, m = sizes
    source = model(f"g (float[{k}, {n}, 19] a, float[{k}, {m}, 19] b) => (y) {{ {text} }}")
    program = pickle.loads(pickle.dumps(tk.compile(source)))
    for free in 0, 1, 4:
        k, n, m = (free if isinstance(size, str) else size for size in sizes)
        a, b = noise(k, n, 19), noise(k, m, 19, seed=1)
        expected = np.concatenate([a, new_rows(b)], 1)
        total = expected.shape[1]
        assert_close(run(program, a=a, b=b)[0], expected, 1e-4)
        for is_in_place in True, False:
            cache = np.full((k, total + 3, 19), np.nan, np.float32)
            if is_in_place:
                cache[:, :n] = a
            program.run({"a": cache[:, :n] if is_in_place else a, "b": b}, out={"y": cache[:, :total]})
            assert_close(cache[:, :total], expected, 1e-4)
            assert np.isnan(cache[:, total:]).all()
