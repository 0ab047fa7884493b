import gc
import multiprocessing
import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import onnx
import pytest
from onnx_text import assert_close
from small_models import W, affine, noise

import tensorkiln as tk

X, B = noise(3, 64), noise(3, 48)


def test_futures_hold_their_program_and_inputs():
    program = tk.compile(affine())
    futures = [program.submit({"x": X + i, "b": B.copy()}) for i in range(40)]
    del program
    gc.collect()
    for i, future in enumerate(futures):
        assert isinstance(future, Future)
        assert_close(future.result(60)["y"].numpy(), (X + i) @ W + B, 1e-3)


def test_the_dict_is_read_at_once_and_out_is_written():
    inputs, y = {"x": X, "b": B}, np.empty_like(B)
    future = tk.compile(affine()).submit(inputs, out={"y": y})
    inputs.clear()
    future.result(60)
    assert_close(y, X @ W + B, 1e-4)


def test_a_failed_run_is_the_futures_error():
    future = tk.compile(affine()).submit({"x": X})
    with pytest.raises(tk.Error, match="'b' is missing"):
        future.result(60)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_works_after_a_fork():
    program = tk.compile(affine())

    def check():
        assert_close(program.submit({"x": X, "b": B}).result(60)["y"].numpy(), X @ W + B, 1e-4)

    check()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_runs_finish_before_the_interpreter_exits(tmp_path):
    onnx.save(affine(), tmp_path / "model.onnx")
    script = """
import os, tensorkiln as tk
program = tk.compile("model.onnx")
for _ in range(20):
    future = program.submit({"x": tk.ones((2000, 64), "float32"), "b": tk.ones((2000, 48), "float32")})
    future.add_done_callback(lambda done: os.write(1, b"%d" % len(done.result())))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"2" * 20
