"""Programs, eager operators and tk.jit on a device. Kernels are slow to compile there, so few serve."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from reports import steps
from tensor_support import raises, run_python

import tensorkiln as tk
from tensorkiln import te

# The sums keep its kernels apart, and the two that are equal share their code.
CENTRING = """g (float[n, 5] x, float[5] bias) => (float[n, 5] y, float[5] sums) {
    shifted = Add(x, bias)
    first = ReduceSum<keepdims = 0>(shifted, axes)
    centred = Sub(x, first)
    sums = ReduceSum<keepdims = 0>(centred, axes)
    total = ReduceSum<keepdims = 0>(sums)
    y = Add(centred, total)
}"""
BIAS = f32([1, 2, 3, 4, 5])


def host(tensor):
    return tensor.to("cpu").numpy()


def centred(x, bias=BIAS):
    values = x - (x + bias).sum(axis=0)
    return values + values.sum()


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float32")


@pytest.fixture(scope="module")
def program(accelerator):
    return tk.compile(model(CENTRING, axes=[0], bias=BIAS), device=accelerator)


def test_inputs_may_be_anywhere_and_outputs_are_on_the_device(program, accelerator):
    x = whole_numbers(9, 5)
    remote = tk.tensor(x, device=accelerator)
    misaligned = tk.empty(46, "float32", accelerator)[1:].reshape(9, 5)
    misaligned[...] = x
    strided = tk.tensor(x.T, device=accelerator).T
    on_its_way = tk.tensor(x).to(accelerator, non_blocking=True)
    for given in [x, x.T.copy().T, tk.from_numpy(x), remote, misaligned, strided, on_its_way]:
        y, _ = program(given)
        assert y.device == accelerator
        assert_same(host(y), centred(x))
    assert_same(host(program(x[:0])[1]), np.zeros(5, "float32"))


def test_outputs_belong_to_the_caller_and_inputs_are_read_in_time(program, accelerator):
    """From the third run, CUDA replays a graph whose addresses and sizes keep changing."""
    cases = [whole_numbers(rows, 5, seed=seed) for seed, rows in enumerate([4, 4, 4, 4, 40, 4, 17, 17])]
    results = []
    for position, x in enumerate(cases):
        given = x.copy() if position % 3 == 0 else tk.tensor(x, device=accelerator)
        results.append(program(given)[0])
        given[...] = 99
    for x, y in zip(cases, results, strict=True):
        assert_same(host(y), centred(x))


def test_an_input_with_a_default(program):
    x = whole_numbers(3, 5)
    for bias in [None, -BIAS, None, None]:
        y = program.run({"x": x} if bias is None else {"x": x, "bias": bias})["y"]
        assert_same(host(y), centred(x, BIAS if bias is None else bias))


def test_out_may_be_strided_misaligned_or_on_the_cpu(program, accelerator):
    x = whole_numbers(6, 5)
    for device in [accelerator, "cpu"]:
        for part in [lambda b: b[:6], lambda b: b[1:7], lambda b: b[::-2]]:
            buffer, wanted = tk.zeros((12, 5), "float32", device), np.zeros((12, 5), "float32")
            assert program.run({"x": x}, out={"y": part(buffer)})["y"].device == device
            part(wanted)[...] = centred(x)
            assert_same(host(buffer), wanted)
    buffer = tk.zeros((12, 5), "float32", accelerator)
    with raises(ValueError, "overlaps input 'x'"):
        program.run({"x": buffer[::2]}, out={"y": buffer[:6]})


def test_another_devices_tensor_is_refused(accelerator):
    remote = tk.zeros((2, 5), "float32", accelerator)
    on_cpu = tk.compile(model(CENTRING, axes=[0], bias=BIAS))
    with raises(ValueError, rf"input 'x' is on {accelerator}, expected cpu: move it with \.to\(\"cpu\"\)"):
        on_cpu(remote)
    with raises(ValueError, f"output 'y' is on {accelerator}, expected cpu"):
        on_cpu.run({"x": counting(2, 5)}, out={"y": remote})


def test_many_threads_run_one_program(program):
    def work(seed):
        for rows in range(1, 30):
            x = whole_numbers(rows, 5, seed=seed)
            y = program.submit({"x": x}).result()["y"] if rows % 4 == 0 else program(x)[0]
            assert_same(host(y), centred(x))
            if rows == 15:
                program.release_memory()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_running_out_of_memory_names_the_tensor(program, accelerator):
    huge = tk.broadcast_to(tk.zeros(5, "float32", accelerator), (2**40, 5))
    with raises(MemoryError, f"a copy of an input: out of memory on {accelerator}"):
        program(huge)
    assert_same(host(program(counting(2, 5))[0]), centred(counting(2, 5)))


def test_a_profile_has_the_devices_times(program):
    records = program.profile({"x": whole_numbers(100, 5)})
    assert len(records) >= 4
    assert all(record.calls == 1 and 0 < record.seconds < 60 and record.nodes for record in records)


def test_the_first_failed_index_check_is_reported_as_on_the_cpu(accelerator):
    source = model(
        """g (float[4, 2] table, int64[n] rows) => (float[n, 2] found, float[t] sums) {
            [embed] found = Gather(table, rows)
            totals = ReduceSum<keepdims = 0>(found, axes)
            [again] sums = Gather(totals, rows)
        }""",
        axes=[1],
    )
    ours, on_cpu = tk.compile(source, device=accelerator), tk.compile(source)
    for rows, node in [([0, 7, 1], "embed"), ([0, 3], "again"), ([-5], "embed")]:
        inputs = {"table": counting(4, 2), "rows": np.array(rows)}
        with raises(IndexError, f"node '{node}'") as wanted:
            on_cpu.run(inputs)
        with raises(IndexError, "out of range") as actual:
            ours.run(inputs)
        assert str(actual.value) == str(wanted.value)
        assert_same(run(ours, table=counting(4, 2), rows=[1, 0])[1], f32([1, 5]))


def test_an_operator_with_only_a_cpu_kernel_and_a_size_from_data(accelerator):
    source = model("""g (float[n] x, int64[1] k) => (float[m] y, int64[m] at) {
        negated = Neg(x)
        [best] top, at = TopK(negated, k)
        y = Neg(top)
    }""")
    program = tk.compile(source, device=accelerator)
    assert [call["origins"] for call in steps(program, "host_call") if call["copies_to_cpu"]] == [["best"]]
    x = noise(50)
    for k in [3, 0, 50]:
        y, at = run(program, x=x, k=[k])
        assert_same(y, np.sort(x)[:k])
        assert_same(at, np.argsort(x)[:k])
    room = tk.zeros(8, "float32", accelerator)
    assert program.run({"x": x, "k": np.array([2])}, out={"y": room})["y"].shape == (2,)
    assert_same(host(room)[:3], f32([*np.sort(x)[:2], 0]))
    with raises(ValueError, "best"):
        run(program, x=x, k=[51])
    assert ["best"] in [list(record.nodes) for record in program.profile({"x": x, "k": np.array([2])})]


def test_a_loop_with_a_branch_and_slices_that_are_not_aligned(accelerator):
    source = model("""g (int64 m, bool c, float[n] x, float limit) => (float[n] y, float[t, n] all) {
        y, all = Loop(m, c, x) <body = b (int64 i, bool go, float[] v)
                => (bool more, float[] next, float[] seen) {
            total = ReduceSum<keepdims = 0>(v)
            more = Less(total, limit)
            next = If(more) <then_branch = t () => (float[] a) { a = Add(v, v) },
                             else_branch = e () => (float[] b) { b = Neg(v) }>
            seen = Neg(v)
        }>
    }""")
    ours, on_cpu = tk.compile(source, device=accelerator), tk.compile(source)
    for m, n, limit in [(3, 3, 1e9), (50, 5, 1e4), (0, 3, 1), (2**62, 1, 1e30)]:
        inputs = {"m": m, "c": True, "x": counting(n) + 1, "limit": f32(limit)}
        for actual, wanted in zip(run(ours, **inputs), run(on_cpu, **inputs), strict=True):
            assert_same(actual, wanted)


def test_a_cache_grows_in_place(accelerator):
    source = model("""g (float[2, n, 3] past, float[2, m, 3] x) => (float[2, t, 3] present) {
        fresh = Neg(x)
        present = Concat<axis = 1>(past, fresh)
    }""")
    program = tk.compile(source, device=accelerator)
    for device in [accelerator, "cpu"]:
        cache, wanted, length = tk.zeros((2, 9, 3), "float32", device), np.zeros((2, 9, 3), "float32"), 0
        for step in [1, 4, 0, 2]:
            x = noise(2, step, 3, seed=length)
            program.run({"past": cache[:, :length], "x": x}, out={"present": cache[:, : length + step]})
            wanted[:, length : length + step] = -x
            length += step
            assert_same(host(cache), wanted)
        assert_same(host(program(cache[:, :2], x)), np.concatenate([wanted[:, :2], -x], axis=1))


def test_structure_that_depends_on_an_input(accelerator):
    source = model(
        "g (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    y = tk.compile(source, device=accelerator)(counting(2, 3), tk.tensor([1], device=accelerator))
    assert (y.device, y.tolist()) == (accelerator, [3, 12])


def test_weights_leave_the_cpu_and_come_back_to_be_inlined(accelerator):
    w, table = noise(96, 100), noise(100, 100, seed=1)
    source = model(
        "g (float[100, 96] x) => (float[100, 100] y) { p = MatMul(x, w) y = Add(p, t) }", w=w, t=table
    )
    program, x = tk.compile(source, device=accelerator), noise(100, 96, seed=2)
    assert_close(host(program(x)), x @ w + table, 1e-4)
    assert_same(tk.jit(program)(x).numpy(), tk.compile(source)(x).numpy())


def test_the_weights_are_held_once(accelerator):
    """An OpenCL device that is the CPU has its copy in the process."""
    code = """
import numpy as np, tensorkiln as tk
from onnx_text import model
from reports import steps
def resident():
    tk.empty_cache()
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20
w = np.ones(1 << 25, "float32")
source = model("g (float[1] x) => (float[n] y) { y = Add(x, w) }", w=w).SerializeToString()
first = tk.compile(source, device=sys.argv[1])
before = resident()
second = tk.compile(source, device=sys.argv[1])
second(np.ones(1, "float32")).synchronize()
second.release_memory()
print(resident() - before)
"""
    assert float(run_python(code, accelerator)) < (64 if accelerator.type == "cuda" else 192)


def test_eager_operators_run_where_their_operands_are(accelerator):
    x = whole_numbers(4, 3)
    remote = tk.tensor(x, device=accelerator)
    updated = remote.clone()
    updated[1:] += remote[:-1]
    for result, wanted in [
        (remote + remote[::-1], x + x[::-1]),
        (remote + 2, x + 2),
        (np.float32(2) + remote, x + 2),
        (remote + tk.tensor(2, "float32"), x + 2),
        (updated, np.concatenate([x[:1], x[1:] + x[:-1]])),
        (tk.take(remote, [2, 0], axis=0), x[[2, 0]]),
        (tk.concat([remote, remote[:1]]), np.concatenate([x, x[:1]])),
        (tk.stack([tk.tensor(2, "float32"), remote[0, 0]]), f32([2, x[0, 0]])),
        (tk.op("ReduceSum", remote, axes=[0], keepdims=0), x.sum(axis=0)),
    ]:
        assert result.device == accelerator
        assert_same(host(result), wanted)
    assert (tk.from_numpy(x) + 2).device == "cpu"
    with raises(IndexError, "index 4 is out of range"):
        tk.take(remote, [4, 0], axis=0)


def test_mixing_devices_is_an_error(accelerator):
    x = counting(2, 2)
    remote = tk.tensor(x, device=accelerator)
    for call in [
        lambda: remote + x,
        lambda: x @ remote,
        lambda: tk.concat([x, remote]),
        lambda: tk.where(x > 0, remote, 0),
        lambda: tk.op("Add", remote, x),
        lambda: tk.from_numpy(x).__iadd__(remote),
        lambda: tk.jit(lambda a, b: a + b)(x, remote),
    ]:
        with raises(ValueError, rf"different devices, .*; move one with \.to\(\"{accelerator}\"\)"):
            call()


def test_jit_follows_its_arguments_or_its_option(accelerator):
    x, offset = whole_numbers(3), tk.ones(3, "float32", accelerator)

    def function(a, scale):
        return a * scale + offset

    following, fixed = tk.jit(function), tk.jit(function, device=accelerator)
    remote = tk.tensor(x, device=accelerator)
    for jitted, given, scale, device in [
        (following, x, 2.0, "cpu"),
        (following, remote, 2.0, accelerator),
        (following, remote, 3.0, accelerator),
        (following, x, 3.0, "cpu"),
        (fixed, x, 2.0, accelerator),
        (fixed, remote, 2.0, accelerator),
    ]:
        result = jitted(given, scale)
        assert result.device == device
        assert_same(host(result), x * scale + 1)


def test_a_custom_operator_runs_on_the_device(accelerator):
    @tk.custom_op("test.devices", "Cube")
    def cube(x):
        return te.compute(x.shape, lambda *i: x[i] * x[i] * x[i])

    result = cube(tk.arange(4, device=accelerator))
    assert (result.device, result.tolist()) == (accelerator, [0, 1, 8, 27])
