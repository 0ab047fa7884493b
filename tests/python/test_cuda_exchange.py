"""Sharing CUDA memory with PyTorch. Its `_sleep` keeps a stream busy, so that a missing wait shows."""

import gc

import numpy as np
import pytest
from tensor_support import raises

import tensorkiln as tk

pytestmark = [pytest.mark.torch, pytest.mark.parametrize("accelerator", ["cuda"], indirect=True)]
BUSY = 200_000_000  # Cycles: about a tenth of a second.


@pytest.fixture
def torch(accelerator):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float32", "complex64"])
def test_memory_is_shared_in_both_directions(torch, dtype):
    theirs = torch.zeros((4, 6), dtype=getattr(torch, dtype), device="cuda")[1:, ::2]
    ours = tk.from_dlpack(theirs)
    assert (ours.device, ours.dtype, ours.strides, ours.__dlpack_device__()) == (
        "cuda",
        dtype,
        (6, 2),
        (2, 0),
    )
    ours[0, 1] = 1
    theirs[2, 2] = 1
    assert ours.tolist() == theirs.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 1]]
    assert torch.from_dlpack(ours).data_ptr() == theirs.data_ptr()

    made = tk.ones(3, dtype, "cuda")
    lent = torch.from_dlpack(made)
    lent[1] = 0
    assert made.tolist() == [1, 0, 1]
    with raises(BufferError, "PyTorch cannot share a reversed view"):
        torch.from_dlpack(made[::-1][1:])
    assert torch.from_dlpack(made[::-1][1:].contiguous()).tolist() == [0, 1]


def test_each_side_keeps_the_others_memory_alive(torch):
    lent = torch.from_dlpack(tk.full(1000, 3, "int32", "cuda"))
    gc.collect()
    before = torch.cuda.memory_allocated()
    borrowed = tk.from_dlpack(torch.full((1000,), 5, device="cuda"))
    gc.collect()
    others = [tk.zeros(1000, "int32", "cuda"), torch.zeros(1000, dtype=torch.int64, device="cuda")]
    assert (lent[-1].item(), borrowed[-1].item()) == (3, 5)
    del borrowed, others
    assert torch.cuda.memory_allocated() == before


def test_an_import_waits_for_the_producers_stream(torch):
    theirs = torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY)
        assert tk.from_dlpack(theirs.add_(1))[-1].item() == 1


def test_an_export_makes_the_consumers_stream_wait_and_not_the_host(torch):
    ours, side = tk.ones(1000, "float32", "cuda"), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.from_dlpack(ours).clone()  # Its first allocation on a stream may wait for the device.
    torch.cuda._sleep(5 * BUSY)
    ours[...] = 0
    with torch.cuda.stream(side):
        theirs = torch.from_dlpack(ours)
        copied = theirs.clone()
        assert not side.query()
        assert copied[-1].item() == 0


def test_lent_memory_is_not_reused_while_the_consumer_reads_it(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(tk.ones(1000, "float32", "cuda"))
        torch.cuda._sleep(BUSY)
        copied = theirs.clone()
        del theirs
        tk.zeros(1000, "float32", "cuda")
        assert copied[-1].item() == 1


def test_a_program_reads_and_writes_pytorchs_tensors_before_it_returns(torch):
    program = tk.jit(lambda x: x * 2, device="cuda").compile(np.ones(1000, "float32"))
    x, y = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    torch.cuda._sleep(BUSY)
    program.run({"x": x}, out={next(iter(program.outputs)): y})
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (y[-1].item(), x.zero_()[0].item()) == (2, 0)
    assert torch.from_dlpack(tk.from_dlpack(y) + y)[0].item() == 4


def test_the_streams_that_the_standard_names(torch):
    ours = tk.ones(2, device="cuda")
    for stream in [None, -1, 1, 2]:
        assert torch.from_dlpack(ours.__dlpack__(stream=stream)).tolist() == [1, 1]
    for stream in [0, -2]:
        with raises(BufferError, f"stream={stream}"):
            ours.__dlpack__(stream=stream)


def test_filling_the_gpu_is_survived(torch):
    held = []
    with raises(MemoryError, "out of memory on cuda:0"):
        while True:
            held.append(tk.empty(1 << 30, "uint8", "cuda"))
    count = len(held)
    del held
    tk.empty_cache()
    assert torch.empty((count - 1) << 30, dtype=torch.uint8, device="cuda")[:2].fill_(1).tolist() == [1, 1]
    torch.cuda.empty_cache()
