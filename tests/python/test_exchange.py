"""Sharing memory with NumPy, PyTorch and other DLPack producers."""

import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
from tensor_support import DTYPES, NARROW, assert_same, raises

import tensorkiln as tk
from tensorkiln import ort

NUMPY_DTYPES = [name for name in DTYPES if name not in NARROW[1:]]


class Producer:
    """Hides an array behind the protocol, so that nothing can take a shortcut."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Unshareable(Producer):
    """It has only copies to give, and says so in one of the ways that there are."""

    def __init__(self, array, sign):
        self.array, self.sign = array, sign

    def __dlpack__(self, *, copy=None, **options):
        if copy is False and self.sign != "flag":
            raise self.sign("only a copy")
        return self.array.__dlpack__(copy=True, **(options if self.sign == "flag" else {}))


def through_dlpack(array):
    return tk.from_dlpack(Producer(array))


def address(array):
    return np.asarray(array).ctypes.data


def awkward_arrays():
    base = np.arange(24, dtype="float32").reshape(4, 6)
    unaligned = np.ndarray((2, 3), "float64", bytearray(49), offset=1)
    unaligned[...] = 3
    return {
        "reversed": base[::-1, ::-2],
        "stepped": base[1::2, ::5],
        "column-major": base.T,
        "broadcast": np.broadcast_to(base[0], (3, 6)),
        "read-only": np.frombuffer(b"\1\2\3\4", "int16"),
        "unaligned": unaligned,
        "empty": base[:0],
        "rank-0": np.array(2.5),
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_shares_in_both_directions(dtype):
    array = np.zeros(3, dtype)
    tensor = tk.from_numpy(array)
    tensor[0] = 1
    tensor.numpy()[1] = 1
    np.asarray(tk.from_dlpack(Producer(tensor)))[2] = 1
    assert array.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("protocol", [Producer, LegacyProducer])
def test_dlpack_agrees_with_numpys(dtype, protocol):
    array = np.arange(6).astype(dtype).reshape(2, 3).T[1:]
    imported = tk.from_dlpack(protocol(array))
    assert_same(imported, array)
    exported = np.from_dlpack(protocol(imported))
    assert (address(exported), exported.strides, exported.dtype) == (
        address(array),
        array.strides,
        array.dtype,
    )


@pytest.mark.parametrize("kind", awkward_arrays())
@pytest.mark.parametrize("share", [tk.from_numpy, through_dlpack])
def test_awkward_arrays_are_shared(kind, share):
    array = awkward_arrays()[kind]
    tensor = share(array)
    assert_same(tensor.to("float64", copy=True), array.astype("float64"))
    assert tensor.is_read_only() != array.flags.writeable
    for back in (tensor.numpy(), np.from_dlpack(tensor, copy=False)):
        assert_same(tensor, back)
        assert back.flags.writeable == array.flags.writeable
        assert array.size == 0 or address(back) == address(array)


def test_read_only_memory_stays_so():
    tensor = tk.from_numpy(np.frombuffer(b"\1\2", "uint8"))
    with raises(ValueError, "read-only"):
        tensor[::-1][0] = 9
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.numpy().setflags(write=True)
    with raises(BufferError, "read-only"):
        tensor.__dlpack__()
    assert tensor.tolist() == [1, 2]


@pytest.mark.parametrize(
    "array", [np.arange(3, dtype=">i4"), np.ones(3, "i4, i1")["f0"]], ids=["swapped", "split"]
)
def test_what_cannot_be_shared_names_the_copy(array):
    with raises(ValueError, r"tk\.tensor"):
        tk.from_numpy(array)
    copied = tk.tensor(array)
    assert copied.tolist() == array.tolist()
    assert not copied.is_read_only()


def test_copies_happen_only_as_the_protocols_say():
    tensor = tk.arange(4)
    shares = lambda array: np.shares_memory(array, tensor.numpy())  # noqa: E731
    assert shares(np.from_dlpack(tensor, device="cpu"))
    assert shares(np.from_dlpack(tensor[1:0:-1]))
    assert shares(np.from_dlpack(tensor[::-1]))
    assert not shares(np.from_dlpack(tensor, copy=True))
    assert not shares(tk.from_dlpack(tensor, copy=True).numpy())
    assert not shares(np.array(tensor))
    assert np.asarray(tensor, "float32").dtype == "float32"
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensor, "float32", copy=False)
    with raises(BufferError, "no DLPack device"):
        tensor.__dlpack__(dl_device=(2, 99))
    with raises(BufferError, "stream"):
        tensor.__dlpack__(stream=1)


def test_copy_and_device_reach_the_producer():
    class Noting(Producer):
        def __dlpack__(self, **options):
            self.options = options.get("copy"), options.get("dl_device")
            self.given = np.from_dlpack(self.array, copy=options.get("copy"))
            return patched_capsule(self.given, 24, ctypes.c_uint64(2 if options.get("copy") else 0))

    producer = Noting(np.arange(3))
    for copy in (None, False, True):
        for device, code in ((None, None), ("cpu", (1, 0))):
            tensor = tk.from_dlpack(producer, device=device, copy=copy)
            assert producer.options == (copy, code)
            assert address(tensor) == address(producer.given)  # No second copy.


def test_an_older_producer_is_asked_for_less():
    class Versioned(Producer):
        def __dlpack__(self, stream=None, max_version=None):
            return self.array.__dlpack__(max_version=max_version)

    array = np.arange(3)
    for older in (Versioned, LegacyProducer):
        assert address(tk.from_dlpack(older(array), copy=False, device="cpu")) == address(array)
        assert address(tk.from_dlpack(older(array), copy=True)) != address(array)
    array.flags.writeable = False
    assert tk.from_dlpack(Versioned(array), copy=False).is_read_only()
    assert not tk.from_dlpack(Versioned(array), copy=True).is_read_only()


def test_what_a_producer_cannot_move_is_moved_for_it(accelerator):
    producer = Producer(np.arange(3))
    moved = tk.from_dlpack(producer, device=accelerator)
    assert (moved.device, moved.tolist()) == (accelerator, [0, 1, 2])
    assert tk.from_dlpack(Producer(moved), device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError):
        tk.from_dlpack(producer, device=accelerator, copy=False)
    with raises(ValueError, "copy=False"):
        np.asarray(ort.OrtValue(moved), copy=False)


@pytest.mark.parametrize("sign", ["flag", BufferError, ValueError])
def test_no_write_goes_to_a_producers_copy(sign):
    producer = Unshareable(np.float32([1, 2]), sign)
    program = tk.jit(lambda x: x + 1).compile(producer)
    assert program(producer).tolist() == [2, 3]
    assert tk.from_dlpack(producer).tolist() == [1, 2]
    with raises(BufferError if sign == "flag" else sign, "only a copy"):
        tk.from_dlpack(producer, copy=False)
    with raises(BufferError if sign == "flag" else sign, "output 'output'.*only a copy"):
        program.run({"x": np.float32([5, 6])}, out={"output": producer})
    with raises(ValueError, "read-only"):
        tk.reshape(producer, -1)[0] = 9
    with raises(ValueError, "read-only"):
        ort.OrtValue.from_dlpack(producer).update_inplace(np.float32([5, 6]))


def test_no_write_goes_to_a_copy_of_what_numpy_cannot_share():
    program = tk.jit(lambda x: x + 1).compile(np.array(1, "int32"))
    for unshareable in (np.int32(7), np.array(7, ">i4")):
        with raises(ValueError, "read-only"):
            program.run({"x": np.int32(1)}, out={"output": unshareable})
        assert tk.from_dlpack(unshareable).is_read_only()
        assert not tk.from_dlpack(unshareable, copy=True).is_read_only()
    with raises(BufferError, "byte order"):
        tk.from_dlpack(np.array(7, ">i4"), copy=False)


def test_a_value_of_a_strided_array_shares_it():
    array = np.zeros(4, "float32")
    value = ort.OrtValue.ortvalue_from_numpy(array[::2])
    value.update_inplace(np.float32([1, 2]))
    assert array.tolist() == [1, 0, 2, 0]
    with raises(ValueError, "not adjacent"):
        value.data_ptr()


@pytest.mark.parametrize(
    "share", [tk.from_numpy, through_dlpack, lambda a: tk.from_dlpack(LegacyProducer(a))]
)
@pytest.mark.parametrize("hold", [lambda t: t, np.asarray, np.from_dlpack, lambda t: t.__dlpack__()])
def test_the_owner_lives_exactly_as_long_as_its_last_user(share, hold):
    array = np.arange(4.0)
    owner = weakref.ref(array)
    users = [hold(share(array)[1:])]
    del array
    gc.collect()
    assert owner() is not None
    thread = threading.Thread(target=users.clear)
    thread.start()
    thread.join()
    assert owner() is None


def test_an_array_outlives_its_tensor():
    arrays = [tk.full(1 << 18, 1).numpy(), np.from_dlpack(tk.full(1 << 18, 1))]
    tk.zeros(1 << 18, "int64")  # It would reuse a freed block.
    assert all(array.all() for array in arrays)


def test_a_capsule_is_consumed_once():
    capsule = np.arange(3).__dlpack__()
    assert tk.from_dlpack(capsule).tolist() == [0, 1, 2]
    with raises(BufferError, "has not been used"):
        tk.from_dlpack(capsule)
    with raises(TypeError, "__dlpack__, got list"):
        tk.from_dlpack([1])


def patched_capsule(array, offset, value):
    """NumPy's capsule, with one field of its DLManagedTensorVersioned changed."""
    capsule = array.__dlpack__(max_version=(1, 0))
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    ctypes.memmove(pointer + offset, ctypes.byref(value), ctypes.sizeof(value))
    return capsule


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(0, 2, "version 2"), (40, 10, "device type 10"), (48, -1, "axes"), (52, 0x01_04_11, "are packed")],
)
def test_a_refused_capsule_is_still_freed(offset, value, message):
    array = np.arange(3)
    owner = weakref.ref(array)
    capsule = patched_capsule(array, offset, ctypes.c_int32(value))
    with raises(BufferError, message):
        tk.from_dlpack(capsule)
    del array, capsule
    assert owner() is None


def test_a_byte_offset_and_missing_strides_are_honoured():
    array = np.arange(6)
    assert tk.from_dlpack(patched_capsule(array[:2], 72, ctypes.c_uint64(16))).tolist() == [2, 3]
    assert tk.from_dlpack(patched_capsule(array[::2], 64, ctypes.c_void_p())).tolist() == [0, 1, 2]


@pytest.mark.torch
@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_shares_in_both_directions(dtype):
    import torch

    theirs = torch.tensor([[0, 1, 1], [1, 0, 0]]).to(getattr(torch, dtype)).T
    ours = tk.from_dlpack(theirs)
    assert (str(ours.dtype), ours.tolist()) == (dtype, theirs.tolist())
    for back in (torch.from_dlpack(ours), torch.from_dlpack(ours.__dlpack__())):
        assert (back.data_ptr(), back.stride(), back.dtype) == (
            theirs.data_ptr(),
            theirs.stride(),
            theirs.dtype,
        )


@pytest.mark.torch
def test_torch_edge_cases():
    import torch

    arrays = awkward_arrays()
    backwards = tk.from_numpy(arrays.pop("reversed"))
    with raises(BufferError, "reversed view"):
        torch.from_dlpack(Producer(backwards))
    assert torch.from_dlpack(backwards, copy=True).tolist() == backwards.tolist()
    for array in arrays.values():
        assert torch.from_dlpack(tk.from_numpy(array)).tolist() == array.tolist()
    for theirs in (torch.empty(0, 3), torch.tensor(2), torch.arange(3).expand(2, 3)):
        assert tk.from_dlpack(theirs).clone().tolist() == theirs.tolist()
    with raises(BufferError, "detach"):
        tk.from_dlpack(torch.ones(1, requires_grad=True))
    with raises(BufferError, "resolve_neg"):
        tk.from_dlpack(torch.tensor([1j]).conj().imag)
