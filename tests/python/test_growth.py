"""Programs whose work is in proportion to their job. The results are checked, and the structure."""

from functools import partial

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from reports import launches, steps

import tensorkiln as tk
from tensorkiln import te

LENGTHS = np.array([3, 0, 700, 16, 17, -4, 1, 64, 2000])


def loops_of(capfd, monkeypatch, call):
    monkeypatch.setenv("TENSORKILN_DUMP", "loops")
    result = call()
    return result, capfd.readouterr().err


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("name", ["sum", "max"])
def test_a_masked_row_ends_at_its_own_length(name, dtype, capfd, monkeypatch):
    def reduced(x, lengths):
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: getattr(te, name)(x[i, k], axis=k, where=k < lengths[i]))

    x = (counting(9, 1500) % 3).astype(dtype)
    result, loops = loops_of(capfd, monkeypatch, lambda: tk.jit(reduced)(x, LENGTHS))
    start = 0 if name == "sum" else np.iinfo(dtype).min if dtype == "int32" else -np.inf
    expected = getattr(np, name)(x, 1, where=np.arange(1500) < LENGTHS[:, None], initial=start)
    assert_same(result.numpy(), expected.astype(dtype))
    assert "length" in loops


def test_a_ragged_length_is_not_read_where_a_guard_fails():
    def sums(starts, v):
        def element(i):
            j = te.reduce_axis((0, v.shape[0]))
            return te.if_then_else(i < starts.shape[0], te.sum(v[j], axis=j, where=j < starts[i]), -1)

        return te.compute((100_000,), element)

    result = tk.jit(sums)(np.array([5, 40]), np.ones(50, np.float32)).numpy()
    assert_same(result, f32([5, 40] + [-1] * 99_998))


def test_ragged_rows_under_a_reducer_of_pairs():
    def pick(a, b):
        return te.if_then_else(a[1] >= b[1], a[0], b[0]), te.if_then_else(a[1] >= b[1], a[1], b[1])

    argmax = te.comm_reducer(pick, lambda *types: (te.const(-1, types[0]), te.min_value(types[1])))

    def places(starts, v):
        def element(i):
            j = te.reduce_axis((starts[i], starts[i + 1]))
            return argmax((j, v[j]), axis=j)[0]

        return te.compute((starts.shape[0] - 1,), element)

    starts, v = np.array([0, 3, 3, 140, 157]), counting(157) % 11
    assert tk.jit(places)(starts, v).tolist() == [2, -1, 10, 142]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("row", [-1, -2])
def test_a_scan_stacks_its_rows_only_if_an_earlier_one_is_read(symbolic, row):
    x = te.placeholder((te.var("n") if symbolic else 9, 5))
    state = te.placeholder(x.shape)
    update = te.compute(x.shape, lambda t, i: state[t - 1, (i + 1) % 5] + x[t, i])
    program = te.build(x, te.scan(te.compute((1, 5), lambda _, i: x[0, i]), update, state)[row])
    for length in [9, 2] if symbolic else [9]:
        rows = [(data := counting(length, 5))[0]]
        for t in range(1, length):
            rows.append(np.roll(rows[-1], -1) + data[t])
        assert_same(program(data).numpy(), rows[row])
    (loop,) = steps(program, "loop")
    assert len(launches({"steps": loop["body"]})) == (1 if row == -1 else 2)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loop_passes_a_value_on(count):
    text = """g (int64 n, float[m,2] x) => (float z, float y) {
        z, y = Loop(n, "", x) <body = b (int64 i, bool c, float[m,2] v) => (bool d, float[m,2] w, float o) {
            d = Identity(c) w = Identity(v) o = Gather(v, i) }> }"""
    z, y = run(tk.compile(model(text)), n=np.array(count), x=counting(5, 2))
    assert_same(z, counting(5, 2))
    assert_same(y, counting(5, 2)[:count])


def test_many_ragged_parts_and_their_gradients():
    parts = [te.placeholder((3, te.var(f"n{i}"), 2)) for i in range(20)]
    joined = tk.concat(parts, axis=1)
    program = te.build(parts, [joined, *te.gradient(tk.sum(joined * joined), parts)])
    arrays = [counting(3, i * 7 % 5, 2) + i for i in range(20)]
    result, *gradients = program(*arrays)
    assert_same(result.numpy(), np.concatenate(arrays, 1))
    for gradient, array in zip(gradients, arrays, strict=True):
        assert_same(gradient.numpy(), 2 * array)


def test_a_product_with_one_symbolic_column():
    text = "g (float[n,a,k] x) => (float y) { t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t) }"
    program = tk.compile(model(text))
    for x in noise(50, 1, 33), noise(3, 2, 33), noise(2, 1, 0):
        assert_close(run(program, x=x)[0], x @ x.mT)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
@pytest.mark.parametrize("k", [1, 5, 17, 90])
@pytest.mark.parametrize("shape", [(3, 90, 1), (2, 333, 5), (2, 200, 37)])
def test_top_k_breaks_ties_by_position(shape, k, dtype):
    x = np.random.default_rng(k).integers(-128, 128, shape).astype(dtype)
    for largest, order in (0, np.argsort(x, 1, stable=True)), (1, np.argsort(-x.astype("d"), 1, stable=True)):
        kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
        text = f"g ({kind}[a,b,c] x) => (float v, int64 i) {{ v, i = TopK<axis=1, largest={largest}>(x, k) }}"
        values, positions = run(tk.compile(model(text, k=[k])), x=x)
        assert_same(positions, order[:, :k])
        assert_same(values, np.take_along_axis(x, positions, 1))


@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_a_wrapped_or_reflected_index_at_any_width(mode):
    program = tk.compile(
        model(f'g (float[a,b] x) => (float y) {{ y = Pad<mode="{mode}">(x, pads) }}', pads=[1, 21, 0, 40])
    )
    for width in 2, 15, 16, 17, 41, 100:
        x = counting(3, width)
        assert_same(run(program, x=x)[0], np.pad(x, [(1, 0), (21, 40)], mode))


def test_results_in_the_middle_of_a_norm_share_its_kernel():
    def norm(x, y):
        total = x + y
        mean = tk.mean(total, axis=-1, keepdims=True)
        return total, mean, total - mean

    f, x = tk.jit(norm), noise(300, 70)
    for actual, expected in zip(
        f(x, x), (2 * x, 2 * x.mean(-1, keepdims=True), 2 * (x - x.mean(-1, keepdims=True))), strict=True
    ):
        assert_close(actual.numpy(), expected)
    assert len(launches(f.compile(x, x))) == 1


@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (2, 64), (5, 129), (2, 9000), (300, 35), (70_000, 1)])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize(("axis", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_a_running_sum_is_one_pass(shape, axis, exclusive, reverse):
    x = (counting(*shape) % 7 - 2).astype(np.int32)
    flipped = (axis,) * reverse
    expected = np.flip(np.cumsum(np.flip(x, flipped), axis, np.int32), flipped) - exclusive * x
    for sizes in f"{shape[0]}, {shape[1]}", "n, m":
        program = tk.compile(
            model(
                f"g (int32[{sizes}] x) => (int32[{sizes}] y) <int64 a = {{{axis}}}>"
                f" {{ y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, a) }}"
            )
        )
        last_kernel = program.explain().split("kernel ")[-1]
        assert_same(program(x).numpy(), expected)
    assert "running reduction" in last_kernel


@pytest.mark.parametrize("name", ["sum", "max"])
@pytest.mark.parametrize("shape", [(400_000, 1), (3000, 21)])
def test_a_running_formula_is_one_pass(name, shape):
    @tk.jit
    def running(x):
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute(x.shape, lambda i, j: getattr(te, name)(x[k, j], axis=k, where=k <= i) * 2)

    x = np.abs(noise(*shape))
    expected = (np.add if name == "sum" else np.maximum).accumulate(x.astype(np.float64)) * 2
    np.testing.assert_allclose(running(x).numpy(), expected, rtol=2e-7)
    assert "running reduction" in running.explain()


@pytest.mark.parametrize("shape", [(50_000, 1), (3000, 21)])
def test_running_formulas_of_one_element_share_a_pass(shape):
    @tk.jit
    def running(x):
        k, m = te.reduce_axis((0, x.shape[0])), te.reduce_axis((0, x.shape[0]))
        return te.compute(
            x.shape,
            lambda i, j: te.sum(x[k, j], axis=k, where=k < i) - te.max(x[m, j], axis=m, where=m <= i),
        )

    x = (counting(*shape) % 97 - 40).astype(np.float32)
    assert_same(running(x).numpy(), x.cumsum(0) - x - np.maximum.accumulate(x))
    assert "running reduction" in running.explain()
    assert "vectors" not in running.explain()


@pytest.mark.parametrize("shape", [(1 << 14,), (300, 100)])
def test_running_sums_that_meet_are_one_pass_each(shape):
    both = tk.jit(lambda x, y: tk.cumulative_sum(x, axis=-1) - tk.cumulative_sum(y, axis=-1))
    x, y = counting(*shape).astype(np.int64) % 7, counting(*shape).astype(np.int64) % 5
    assert_same(both(x, y).numpy(), (x - y).cumsum(-1))
    last_kernel = both.explain().split("kernel ")[-1]
    assert "running reduction" in last_kernel
    assert "vectors" not in last_kernel


@pytest.mark.parametrize("part", [slice(1, None), slice(None, -1), slice(None, None, 2)])
@pytest.mark.parametrize("shape", [(3, 5000), (300, 100)])
def test_a_slice_of_a_running_sum_is_one_pass(shape, part):
    sliced = tk.jit(lambda x: tk.cumulative_sum(x, axis=1)[:, part] + 1)
    x = (counting(*shape) % 7).astype(np.float32)
    assert_same(sliced(x).numpy(), x.cumsum(1)[:, part] + 1)
    last_sum = [kernel for kernel in sliced.explain().split("kernel ") if "reduction" in kernel][-1]
    assert "running reduction" in last_sum


def test_a_running_formula_that_is_broadcast_is_computed_once():
    x, k = te.placeholder((300,)), te.reduce_axis((0, 300))
    program = te.build([x], [te.compute((300, 300), lambda i, j: te.sum(x[k], axis=k, where=k <= i) * x[j])])
    assert launches(program)[0]["outputs"][0]["shape"] == [300]


@pytest.mark.parametrize(("shape", "axis"), [((300_001,), 0), ((3, 200_003), 1), ((4099, 300), 0)])
@pytest.mark.parametrize("name", ["sum", "max", "argmin"])
def test_threads_share_a_long_reduction(name, shape, axis):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    reduced = tk.jit(lambda x: getattr(tk, name)(x, axis=axis))
    for result in reduced(x), getattr(tk, name)(x, axis=axis):
        assert_same(result.numpy(), getattr(np, name)(x, axis=axis))
    assert "several threads share each of its reductions" in reduced.explain()


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_a_short_last_axis(channels, dtype):
    x, scale = (counting(131, 253, channels) % 50).astype(dtype), np.arange(1, channels + 1).astype(dtype)
    for function in (
        lambda xp, x, scale: x * scale,
        lambda xp, x, scale: xp.flip(x, axis=2) + x[..., :1],
        lambda xp, x, scale: xp.flip(x, axis=1) + 1,
        lambda xp, x, scale: xp.permute_dims(x, (2, 0, 1)) + 1,
        lambda xp, x, scale: xp.stack([x[..., c] + c for c in range(channels)], axis=2),
        lambda xp, x, scale: xp.max(x, axis=2),
    ):
        expected = function(np, x, scale)
        assert_same(tk.jit(partial(function, tk))(x, scale).numpy(), expected)
        assert_same(function(tk, tk.asarray(x), tk.asarray(scale)).numpy(), expected)
