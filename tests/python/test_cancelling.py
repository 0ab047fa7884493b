"""Ending a run from another thread."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_same, model

import tensorkiln as tk
from tensorkiln import ort
from tensorkiln.ort.capi.onnxruntime_pybind11_state import Fail

COUNT = model("""g (int64 n, float[k] x) => (float[k] y) <bool yes = {1}, float one = {1}> {
    y = Loop(n, yes, x) <body = b (int64 i, bool c, float[k] v) => (bool d, float[k] w) {
        d = Identity(c)  w = Add(v, one) }> }""")
X = np.zeros(50_000, np.float32)
FOR_EVER = {"n": np.array(2**62), "x": X}


def test_a_token_ends_a_run_and_the_program_goes_on():
    program, token = tk.compile(COUNT), tk.CancelToken()
    future = program.submit(FOR_EVER, cancel=token)
    threading.Timer(0.02, token.cancel).start()
    for run in future.result, lambda: program.run(FOR_EVER, cancel=token):
        with pytest.raises(tk.CancelledError):
            run()
    assert token.cancelled
    assert_same(program.run({"n": np.array(3), "x": X}, cancel=tk.CancelToken())["y"].numpy(), X + 3)


def test_a_token_ends_one_long_kernel():
    def endless(x):
        j, k = (tk.te.reduce_axis((0, 2**24)) for _ in range(2))
        return tk.te.compute((2,), lambda i: tk.te.max(tk.te.sin(x[i] + j + k), axis=[j, k]))

    program, token = tk.jit(endless).compile(X), tk.CancelToken()
    threading.Timer(0.02, token.cancel).start()
    with pytest.raises(tk.CancelledError):
        program.run({"x": X}, cancel=token)


def test_terminate_ends_a_sessions_runs_until_it_is_cleared():
    session, options = ort.InferenceSession(COUNT.SerializeToString()), ort.RunOptions()
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    with pytest.raises(Fail, match="terminate flag"):
        session.run(None, FOR_EVER, options)
    options.terminate = False
    assert_same(session.run(None, {"n": np.array(1), "x": X}, options)[0], X + 1)


def test_runs_that_finish_among_cancelled_ones_are_right():
    program = tk.compile(COUNT)

    def attempt(seed):
        rng, token = random.Random(seed), tk.CancelToken()
        steps = rng.choice([0, 5, 200, 2**62])
        future = program.submit({"n": np.array(steps), "x": X}, cancel=token)
        if steps > 5:
            time.sleep(rng.random() / 300)
            token.cancel()
        try:
            assert_same(future.result()["y"].numpy(), X + steps)
        except tk.CancelledError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(attempt, range(200))) == {False, True}
