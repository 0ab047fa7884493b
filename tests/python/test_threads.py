"""Many threads on one program."""

import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, f32, model, noise, run
from reports import report
from resources import growth, held, in_a_new_process

import tensorkiln as tk

W = noise(32, 32, seed=1) / 4
# A product that is shared among threads, a row group, a loop, a branch and a size that depends on data.
LAYERS = """g (float[n, 32] x, int64 count, bool go) => (float[n, 32] y, int64[1, k] chosen)
        <int64[1] last = {1}, float limit = {0.1}> {
    p = MatMul(x, w)
    s = Softmax(p)
    y = Loop(count, go, s) <body = b (int64 i, bool c, float[] v) => (bool more, float[] next) {
        more = Identity(c)
        next = Add(v, x)
    }>
    top = ReduceMax<keepdims = 0>(x, last)
    signed = If(go) <then_branch = t () => (float[] a) { a = Identity(top) },
                     else_branch = e () => (float[] b) { b = Neg(top) }>
    large = Greater(signed, limit)
    chosen = NonZero(large)
}"""


def make_case(seed):
    choices = random.Random(seed)
    x = noise(choices.choice([seed % 9, choices.randrange(300)]), 32, seed=seed) - 2
    count, go = choices.randrange(4), seed % 5 != 0
    powers = np.exp(x.astype(np.float64) @ W)
    y = powers / powers.sum(1, keepdims=True) + x * (count if go else 0)
    chosen = np.flatnonzero(x.max(1) * (1 if go else -1) > f32(0.1))[None]
    return {"x": x, "count": np.array(count), "go": np.array(go)}, y, chosen


def checked_cases(program):
    """Inputs, with the results of a lone run, which NumPy confirms. Other runs must give the same bits."""
    cases = []
    for inputs, y, chosen in map(make_case, range(200)):
        results = run(program, **inputs)
        assert_close(results[0], y)
        assert_same(results[1], chosen)
        cases.append((inputs, results))
    return cases


def is_right(results, expected):
    return all(np.array_equal(a.numpy(), b) for a, b in zip(results.values(), expected, strict=True))


def run_ten_thousand_times():
    tk.set_num_threads(4)
    program = tk.compile(model(LAYERS, w=W))
    cases = checked_cases(program)
    together = threading.Barrier(8)

    def count_right(seed, runs):
        together.wait()
        chosen = random.Random(seed).choices(cases, k=runs)
        return sum(is_right(program.run(inputs), expected) for inputs, expected in chosen)

    with ThreadPoolExecutor(8) as pool:
        right = sum(pool.map(count_right, range(8), [250] * 8))
        program.release_memory()
        before = held()
        right += sum(pool.map(count_right, range(8, 16), [1000] * 8))
        warm = growth(before)
        program.release_memory()
        return right, warm, growth(before)


def test_eight_threads_run_one_program_ten_thousand_times():
    right, warm, released = in_a_new_process(run_ten_thousand_times)
    assert right == 10_000
    # Eight arenas at the largest shape. Keeping one output in thirty would exceed it.
    assert warm["resident"] < 4 << 20
    assert released["heap"] < 8000
    assert (released["files"], released["threads"]) == (0, 0)


@pytest.fixture
def pool():
    threads = tk.get_num_threads()
    with ThreadPoolExecutor(8) as executor:
        yield executor
    tk.set_num_threads(threads)


def test_runs_of_every_kind_while_memory_is_released_and_the_pool_resized(pool):
    program = tk.compile(model(LAYERS, w=W))

    def use(i, case):
        inputs, expected = case
        match i % 7:
            case 0:
                program.release_memory()
                tk.empty_cache()
            case 1:
                tk.set_num_threads(1 + i % 5)
            case 2:
                return is_right(program.submit(inputs).result(), expected)
            case 3:
                y = np.empty_like(expected[0], order="F")
                program.run(inputs, out={"y": y})
                return np.array_equal(y, expected[0])
            case 4:
                with pytest.raises(tk.Error, match="'x'"):
                    program.run(inputs | {"x": noise(2, 31)})
        return is_right(program.run(inputs), expected)

    assert all(pool.map(use, range(2000), checked_cases(program) * 10))


def test_more_specialisations_than_are_kept(pool):
    program = tk.compile(model("g (int32[n] x, int64[k] axes) => (int32[] y) { y = Unsqueeze(x, axes) }"))
    choices = [[axis for axis in range(rank) if axis != kept] for rank in range(2, 8) for kept in range(rank)]
    choices += [axes[::-1] for axes in choices[2:12]]

    def check(i):
        x, axes = np.arange(i % 11, dtype=np.int32), choices[i // 3 % len(choices)]
        assert_same(run(program, x=x, axes=axes)[0], np.expand_dims(x, axes))
        if i % 10 == 0:
            program.release_memory()

    list(pool.map(check, range(6 * len(choices))))
    assert len(report(program)["variants"]["kept"]) == 32


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_forked_while_other_threads_run(pool):
    program = tk.compile(model(LAYERS, w=W))
    cases = checked_cases(program)
    stopped = threading.Event()

    def check():
        assert all(is_right(program.run(inputs), expected) for inputs, expected in cases[:20])

    def keep_running():
        while not stopped.is_set():
            check()

    others = [pool.submit(keep_running) for _ in range(2)]
    try:
        for _ in range(8):
            child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        stopped.set()
    for other in others:
        other.result()
