"""An output that appends to an input may extend it in place."""

import ctypes
import mmap

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, model, noise

import tensorkiln as tk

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
