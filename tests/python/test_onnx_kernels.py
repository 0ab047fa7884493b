"""The operators that precompiled kernels compute, at sizes and with values that reach their corners."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from tensor_support import raises

import tensorkiln as tk

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_position(largest):
    text = f"""g (float[a,n,b] x, int64[1] k) => (float y, int64 at) {{
        y, at = TopK<axis = 1, largest = {largest}>(x, k)
    }}"""
    program = tk.compile(model(text))
    rising = np.broadcast_to(counting(900, 1), (2, 900, 1))
    for x in (np.round(noise(30, 900, 3) * 9), rising, -rising):
        order = np.argsort(-x if largest else x, axis=1, kind="stable")
        for k in (0, 1, 40, 900):
            y, at = run(program, x=x, k=[k])
            assert_same(at, order[:, :k])
            assert_same(y, np.take_along_axis(x, at, 1))
    with raises(ValueError, "K is larger than the axis"):
        run(program, x=rising, k=[901])


@pytest.mark.parametrize(
    ("dtype", "values", "order"),
    [
        ("float", f32([-0.0, -NAN, -INF, 0.0, INF, NAN]), [1, 5, 4, 0, 3, 2]),
        ("int64", np.int64([2**62, -(2**63), 2**62 + 1, 0, -1, 2**63 - 1]), [5, 2, 0, 3, 4, 1]),
        ("uint64", np.uint64([2**63, 0, 2**64 - 1, 2**64 - 2, 1, 1]), [2, 3, 0, 4, 5, 1]),
    ],
)
def test_top_k_orders_extreme_values(dtype, values, order):
    text = f"g ({dtype}[6] x) => ({dtype} y, int64 at) {{ y, at = TopK(x, k) }}"
    assert run(model(text, k=[6]), x=values)[1].tolist() == order


def test_non_zero_feeds_sizes_to_what_follows():
    text = """g (float[a,b,c] x) => (int64 at, float picked) {
        at = NonZero(x)
        rows = Transpose(at)
        picked = GatherND(x, rows)
    }"""
    program = tk.compile(model(text))
    for x in (np.maximum(noise(4, 5, 33), 0), f32([[[0, NAN, -0.0]]]), f32([[[0]]]), counting(2, 0, 3)):
        at, picked = run(program, x=x)
        assert_same(at, np.array(np.nonzero(x)))
        assert_same(picked, x[x != 0])


def test_non_zero_of_a_scalar_has_one_row():
    program = tk.compile(model("g (float x) => (int64 y) { y = NonZero(x) }"))
    assert [run(program, x=f32(x))[0].shape for x in (0, 2)] == [(1, 0), (1, 1)]


def test_compress_ignores_a_condition_past_the_end():
    program = tk.compile(model("g (float[3] x, bool[n] keep) => (float y) { [pick] y = Compress(x, keep) }"))
    for last in (False, True):
        assert run(program, x=counting(3), keep=[False, True, True, last])[0].tolist() == [1, 2]


@pytest.mark.parametrize("x", [np.round(noise(5000) * 20), f32([NAN, 0, 1, -0.0, NAN]), f32([])])
def test_unique_is_numpys(x):
    text = "g (float[n] x) => (float y, int64 i, int64 j, int64 c) { y, i, j, c = Unique(x) }"
    for actual, expected in zip(run(model(text), x=x), np.unique(x, True, True, True), strict=True):
        assert_same(actual, expected)


def test_suppression_keeps_boxes_that_only_reach_the_threshold():
    text = """g (float[1,n,4] boxes, float[1,1,n] scores, float[1] iou) => (int64 y) {
        y = NonMaxSuppression(boxes, scores, most, iou)
    }"""
    program = tk.compile(model(text, most=[2**63 - 1]))
    boxes, scores = (
        f32([[[0, 0, 1, 1], [2, 1, 0, 0], [5, 5, 5, 5], [0, 0, 1, 1]]]),
        f32([[[-2, -1, NAN, -2]]]),
    )
    assert run(program, boxes=boxes, scores=scores, iou=f32([0.5]))[0][:, 2].tolist() == [1, 0, 2]
    assert run(program, boxes=boxes, scores=scores, iou=f32([0.49]))[0][:, 2].tolist() == [1, 2]
    assert run(program, boxes=boxes[:, :0], scores=scores[..., :0], iou=f32([0.5]))[0].shape == (0, 3)


def test_determinants():
    program = tk.compile(model("g (double[b,n,n] x) => (double y) { y = Det(x) }"))
    for x in (noise(50, 9, 9), [[[0, 1], [1, 0]], [[1, 2], [2, 4]]], np.zeros((2, 0, 0))):
        assert_close(run(program, x=np.float64(x))[0], np.linalg.det(np.float64(x)), 1e-10)
    assert_close(run(program, x=np.diag([1e200, 1e200, 1e-200, 1e-200])[None])[0], [1])


@pytest.mark.parametrize(("reduction", "ufunc"), [("add", np.add), ("max", np.maximum), ("none", None)])
@pytest.mark.parametrize(("rows", "width", "count"), [(100_000, 1, 300_000), (3, 30_000, 7), (5, 2, 0)])
def test_scatter_applies_updates_in_order(reduction, ufunc, rows, width, count):
    text = f"""g (float[r,w] x, int64[n,1] at, float[n,w] new) => (float y) {{
        y = ScatterND<reduction = "{reduction}">(x, at, new)
    }}"""
    x, new = noise(rows, width), noise(count, width, seed=1)
    new[:1, :1] = NAN
    at, expected = np.random.default_rng(2).integers(-rows, rows, count), x.copy()
    with np.errstate(invalid="ignore"):
        (ufunc.at if ufunc else np.ndarray.__setitem__)(expected, at, new)
    assert_same(run(model(text), x=x, at=at[:, None], new=new)[0], expected)


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("operator", ["ScatterElements", "ScatterND"])
def test_a_scatter_out_of_range_names_its_node(operator, count):
    shape = [count] if operator == "ScatterElements" else [count, 1]
    text = f"""g (float[4] x, int64{shape} at, float[{count}] new) => (float y) {{
        [put] y = {operator}(x, at, new)
    }}"""
    with raises(IndexError, "index -5 is out of range for axis 0 of data .node 'put'"):
        run(model(text), x=counting(4), at=np.full(shape, -5), new=counting(count))


def test_scatter_into_a_shape_keeps_it_symbolic():
    text = """g (float[n,6] x) => (float y) {
        shape = Shape(x)
        wider = ScatterND(shape, at, new)
        y = ConstantOfShape(wider)
    }"""
    assert list(tk.compile(model(text, at=[[1]], new=[9])).outputs["y"].shape) == ["n", 9]


@pytest.mark.parametrize("inverse", [0, 1])
def test_fourier_transforms_of_any_length(inverse):
    text = f"g (double[b,n,c,2] x) => (double y) {{ y = DFT<inverse = {inverse}>(x) }}"
    program = tk.compile(model(text))
    for n in (*range(1, 40), 400, 2205, 4096, 10007):
        x = noise(2, n, 2, 2, seed=n).astype(float)
        expected = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1], axis=1)
        assert_close(run(program, x=x)[0], np.stack([expected.real, expected.imag], -1), 1e-11)


def test_a_spectrogram():
    text = "g (float[1,n,1] x) => (float y) { window = HannWindow(size)\n y = STFT(x, hop, window) }"
    x = noise(1, 16000, 1)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160]
    expected = np.fft.rfft(frames * np.hanning(401)[:-1])
    assert_close(run(model(text, size=400, hop=160), x=x)[0], np.stack([expected.real, expected.imag], -1))


def test_n_gram_weights_are_in_the_order_of_the_pool():
    text = """g (int32[5] x) => (float y) {
        y = TfIdfVectorizer<mode = "TFIDF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
            pool_int64s = [7, 7, 8], ngram_counts = [0, 1], ngram_indexes = [2, 0], weights = [1.0, 10.0]>(x)
    }"""
    assert run(model(text), x=np.int32([7, 7, 8, 1, 7]))[0].tolist() == [20, 0, 3]


def test_a_seed_gives_numpys_numbers_in_the_first_run():
    text = """g (double[n] x) => (double u, double z) {
        u = RandomUniformLike<seed = 5.0, low = -1.0, high = 3.0>(x)
        z = RandomNormal<seed = 6.0, shape = [7], dtype = 11, mean = 1.0, scale = 2.0>()
    }"""
    for n in (3, 1000):
        u, z = run(model(text), x=np.zeros(n))
        assert_close(u, np.random.RandomState(5).uniform(-1, 3, n), 1e-14)
        assert_close(z, np.random.RandomState(6).normal(1, 2, 7), 1e-14)


SEEDED = "g () => (double[4] y) { y = RandomUniform<seed = 5.0, shape = [4], dtype = 11>() }"


def test_a_seeded_program_repeats_its_runs_only_when_it_is_compiled_or_loaded_again(tmp_path):
    program = tk.compile(model(SEEDED))
    draws = [tuple(program().tolist()) for _ in range(40)]
    assert len(set(draws)) == 40
    program.save(tmp_path / "seeded.kiln")
    loaded = tk.load(tmp_path / "seeded.kiln")
    assert [tuple(loaded().tolist()) for _ in range(40)] == draws
    shared = tk.compile(model(SEEDED))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: tuple(shared().tolist()), range(40))) == set(draws)


def test_each_eager_call_starts_from_the_seed():
    for _ in range(2):
        drawn = tk.op("RandomUniform", seed=5.0, shape=[4], dtype="float64")
        assert_same(drawn.numpy(), np.random.RandomState(5).random(4))


@pytest.mark.parametrize("step", ["Identity(v)", "Unsqueeze(v, zero)"], ids=["one-body", "written-out"])
def test_a_seeded_generator_advances_through_a_loop(step):
    text = f"""g (int64 n, float x) => (float[] last, double[n,2] y) {{
        last, y = Loop(n, "", x) <body = b (int64 i, bool go, float[] v)
            => (bool more, float[] next, double[2] r) {{
            more = Identity(go)
            next = {step}
            r = RandomUniform<seed = 5.0, shape = [2], dtype = 11>()
        }}>
    }}"""
    assert_same(run(model(text, zero=[0]), n=3, x=f32(0))[1], np.random.RandomState(5).random((3, 2)))


def test_a_seeded_draw_may_decide_the_structure():
    text = """g (float[2,3] x) => (float[] y) {
        drawn = RandomUniform<seed = 1.0, shape = [1], high = 2.0>()
        axis = Cast<to = 7>(drawn)
        y = ReduceSum(x, axis)
    }"""
    program = tk.compile(model(text))
    assert {run(program, x=noise(2, 3))[0].shape for _ in range(20)} == {(1, 3), (2, 1)}


def test_without_a_seed_every_node_and_run_differs():
    text = """g () => (float a, float b, float zero) {
        a = RandomNormal<shape = [64]>()
        b = RandomNormal<shape = [64]>()
        copy = Identity(a)
        zero = Sub(a, copy)
    }"""
    program = tk.compile(model(text))
    (a, b, zero), (again, _, _) = run(program), run(program)
    assert len({a.tobytes(), b.tobytes(), again.tobytes()}) == 3
    assert not zero.any()


def test_a_narrow_uniform_stays_below_its_upper_bound():
    (y,) = run(model("g () => (float16 y) { y = RandomUniform<shape = [100000], dtype = 10, seed = 1.0>() }"))
    assert 0 <= y.min() <= y.max() < 1


def test_draws_follow_their_probabilities():
    text = """g (float[3,20000] p, float[2,3] logits) => (bool hits, int32 classes) {
        hits = Bernoulli<dtype = 9, seed = 1.0>(p)
        classes = Multinomial<sample_size = 20000, seed = 2.0>(logits)
    }"""
    program, p = tk.compile(model(text)), np.broadcast_to(f32([[0], [0.2], [1]]), (3, 20000))
    hits, classes = run(program, p=p, logits=f32([[900, -INF, 900 + np.log(3)], [0, 0, 0]]))
    assert_close(hits.mean(1), [0, 0.2, 1], 0.01)
    assert_close(
        np.array([np.bincount(row) for row in classes]) / 20000, [[0.25, 0, 0.75], [1 / 3] * 3], 0.01
    )
    with raises(ValueError, "row 1 has a NaN, or no class"):
        run(program, p=p, logits=f32([[0, 0, 0], [-INF] * 3]))


def test_dropout_trains_when_a_run_says_so():
    text = """g (float[n] x, float ratio, bool trains) => (float y, bool kept) {
        y, kept = Dropout(x, ratio, trains)
    }"""
    program, x = tk.compile(model(text)), noise(20000)
    y, kept = run(program, x=x, ratio=f32(0.75), trains=True)
    assert abs(kept.mean() - 0.25) < 0.03
    assert_same(y, x * kept * 4)
    assert_same(run(program, x=x, ratio=f32(1), trains=False)[0], x)
    with raises(ValueError, "ratio must be"):
        run(program, x=x, ratio=f32(1), trains=True)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("y = Unique(x)", (0,)),
        ("y = Unique<axis = 1>(x)", (0, 1, 4)),
        ("y = NonZero(x)", (3, 0)),
        ("y = Compress<axis = 0>(x, keep)", (0, 2, 4)),
        ("y, at = TopK(x, one)", (0, 2, 1)),
        ("y = NonMaxSuppression(x, scores, one)", (0, 3)),
        ("y = ScatterND(x, nowhere, x)", (0, 2, 4)),
        ("y = RandomNormalLike(x)", (0, 2, 4)),
    ],
)
def test_a_size_of_zero_that_is_known_at_compile_time(node, shape):
    constants = {"keep": np.zeros(0, bool), "scores": counting(0, 3, 2), "nowhere": np.zeros((0, 1), int)}
    source = model(f"g (float[0,2,4] x) => (float y) {{ {node} }}", one=[1], **constants)
    assert run(source, x=counting(0, 2, 4))[0].shape == shape
