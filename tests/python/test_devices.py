"""Devices, their memory, and processes that use them. The tests of tensors run on each device too."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tensor_support import assert_same, raises, run_python

import tensorkiln as tk


def test_names(accelerator):
    kind = accelerator.type
    assert accelerator in tk.devices()
    assert str(accelerator) == f"{kind}:0"
    assert accelerator == kind.upper() == tk.Device(f"{kind}:0") != "cpu"
    assert accelerator.name not in ("", "cpu")
    for wrong in ["Ascend", f"{kind}:99", f"{kind}:-1", f"{kind}:", f"{kind}:0:0"]:
        with raises(ValueError, f"the devices here are cpu, .*{kind}:0"):
            tk.Device(wrong)


def test_work_on_the_cpu_loads_no_driver():
    code = """
import pickle, numpy as np, tensorkiln as tk, tensorkiln.onnx_backend
t = pickle.loads(pickle.dumps(tk.ones(3).to("CPU", "float32", non_blocking=True)))
assert t.device != "cuda" and t.device != "opencl" and tensorkiln.onnx_backend.supports_device("CPU")
np.from_dlpack(tk.jit(lambda x: x + x)(t * 2), device="cpu")
tk.empty_cache()
print([name for name in ("libOpenCL", "libcuda", "libnvrtc") if name in open("/proc/self/maps").read()])
"""
    assert run_python(code) == "[]\n"


@pytest.mark.parametrize(("name", "missing"), [("opencl", "pocl-opencl-icd"), ("cuda", "NVIDIA|CUDA failed")])
def test_a_missing_driver_is_named(name, missing, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import pytest, tensorkiln as tk
with pytest.raises(ValueError, match=f"the devices here are cpu; .*({sys.argv[2]})"):
    tk.ones(1).to(sys.argv[1])
print(tk.devices(), tk.ones(2).tolist())
"""
    assert run_python(code, name, missing) == "[Device('cpu')] [1.0, 1.0]\n"


def test_printing_works_and_sharing_says_what_to_call(accelerator):
    t = tk.arange(2000, device=accelerator)
    assert repr(t[1:3]) == f"tensor([1, 2], dtype=int64, device={accelerator})"
    assert "..., 1997, 1998, 1999]" in str(t)
    assert copy.deepcopy(t).device == accelerator
    for share in (tk.Tensor.numpy, np.asarray, np.exp):
        with raises(TypeError, rf'are on {accelerator}: copy it with \.to\("cpu"\)'):
            share(t)
    assert np.from_dlpack(t, device="cpu")[-1] == 1999
    with raises(BufferError, "needs a copy"):
        t.__dlpack__(dl_device=(1, 0), copy=False)
    assert tk.from_dlpack(np.arange(3), device=accelerator).device == accelerator
    if accelerator.type == "opencl":
        assert t.__dlpack_device__() == (4, 0)
        with raises(BufferError, r'\.to\("cpu"\)'):
            t.__dlpack__()


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex128"])
def test_large_views_cross_in_both_directions(accelerator, dtype):
    array = np.random.default_rng(0).integers(0, 200, (3, 700, 501)).astype(dtype)
    remote = tk.tensor(array, device=accelerator)
    for view in [
        lambda x: x[::-1, 1:, ::2],
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[:, :, 16:496],
        lambda x: tk.broadcast_to(x[1, 5], (40, 501)),
    ]:
        wanted = np.array(view(array))
        assert_same(view(remote), wanted)
        assert_same(tk.tensor(view(array), device=accelerator), wanted)
    remote[1:, ::-3] = array[0, ::3]
    array[1:, ::-3] = array[0, ::3]
    assert_same(remote, array)
    target = np.zeros((501, 700), dtype)
    tk.from_numpy(target).T[...] = remote[2]
    assert np.array_equal(target.T, array[2])


def test_a_view_of_many_axes(accelerator):
    array = np.arange(2**9, dtype="int16").reshape((2,) * 9)
    assert_same(tk.tensor(array, device=accelerator).T.clone(), array.T)


def test_formats_convert_on_the_device(accelerator):
    plain = tk.arange(2 * 19 * 3 * 3, dtype="float32").reshape(2, 19, 3, 3)
    tiled = plain.to(accelerator).to_format("NC1HWC0")
    assert tiled.device == accelerator
    assert_same(tiled, plain.to_format("NC1HWC0").numpy())
    assert_same(tiled.to("cpu").to_format("NCHW"), plain.numpy())


def test_tensors_go_between_any_two_devices():
    source = tk.arange(6, dtype="int16")
    for first in tk.devices():
        for second in tk.devices():
            moved = source.to(first, non_blocking=True)[::-1].to(second, "int8", non_blocking=True)
            assert (moved.device, moved.tolist()) == (second, [5, 4, 3, 2, 1, 0])


def test_running_out_of_memory_is_survived(accelerator):
    kept = tk.arange(3, device=accelerator)
    with raises(MemoryError, f"out of memory on {accelerator}: cannot allocate 8796093022208 bytes"):
        tk.empty(2**40, device=accelerator)
    with raises(MemoryError, "out of memory"):
        tk.broadcast_to(kept, (2**40, 3)).clone()
    assert kept.clone().tolist() == [0, 1, 2]


@pytest.mark.parametrize("accelerator", ["opencl"], indirect=True)
def test_memory_that_was_filled_can_be_used_again(accelerator, monkeypatch):
    if not accelerator.name.startswith(("pthread", "cpu")):
        pytest.skip("only PoCL can be told to be small")
    monkeypatch.setenv("POCL_MEMORY_LIMIT", "1")
    code = """
import tensorkiln as tk
for size in (100 << 20, 150 << 20):
    held = []
    try:
        while len(held) < 20:
            held.append(tk.empty(size, "uint8", "opencl"))
    except MemoryError:
        print(len(held))
del held
try:
    tk.empty(900 << 20, "uint8", "opencl")
except MemoryError as error:
    print(str(error).split(", and ")[-1])
print(tk.ones(3, device="opencl").tolist())
"""
    too_large = "its driver allows 256 MiB in one buffer"
    assert run_python(code).splitlines() == ["10", "6", too_large, "[1.0, 1.0, 1.0]"]


def test_many_threads_at_once(accelerator):
    def work(seed):
        for size in np.random.default_rng(seed).integers(1, 400, 25):
            array = np.arange(seed, seed + size * size, dtype="int32").reshape(size, size)
            remote = tk.tensor(array).to(accelerator, non_blocking=bool(size % 2))
            assert_same(remote.T.clone().to("cpu", non_blocking=True), array.T)
            if size % 16 == 0:
                tk.empty_cache()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_a_forked_child_is_told_why_it_has_no_device(accelerator):
    code = """
import os, pytest, tensorkiln as tk
def in_child(function):
    if (child := os.fork()) == 0:
        function()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0

in_child(lambda: print(tk.ones(1, device=sys.argv[1]).item()))
remote = tk.ones(1 << 22, "float32", sys.argv[1])
coming = remote.to("cpu", non_blocking=True)
def after():
    global remote
    for use in (remote.tolist, lambda: tk.ones(1, device=sys.argv[1])):
        with pytest.raises(RuntimeError, match="was forked after the driver was loaded"):
            use()
    del remote, use
    tk.empty_cache()
    print(coming.to("int8", non_blocking=True)[-1].item())
in_child(after)
print(remote[-1].item())
"""
    assert run_python(code, accelerator).split() == ["1.0", "1", "1.0"]


def test_exit_waits_for_a_kernel_that_is_still_being_compiled(accelerator, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    code = "import tensorkiln as tk; t = tk.zeros((9, 9), device=sys.argv[1]).T.clone(); print('done')"
    assert run_python(code, accelerator) == "done\n"
