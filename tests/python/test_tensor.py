"""Making tensors, `to`, and tensors as Python objects."""

import copy
import pickle
import weakref

import numpy as np
import pytest
from tensor_support import DTYPES, assert_same, raises, run_python

import tensorkiln as tk


@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype(device, name):
    dtype = getattr(tk, name)
    assert (str(dtype), np.dtype(dtype), dtype.itemsize) == (name, np.dtype(name), np.dtype(name).itemsize)
    assert dtype == name
    assert {name: 1}[dtype] == 1
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    array = np.array([[0, 1, 1], [1, 0, 0]], name)
    for spelling in (dtype, name, array.dtype, array.dtype.type):
        assert_same(tk.tensor([[0, 1, 1], [1, 0, 0]], spelling, device), array)
    view = tk.from_numpy(array).to(device).T[::-1]
    assert pickle.loads(pickle.dumps(view)).device == device
    assert_same(pickle.loads(pickle.dumps(view)), array.T[::-1])
    assert type(view[0, 0].item()) is type(array[0, 0].item())


@pytest.mark.parametrize(
    "data", [True, 3, 2.5, 1j, [], [[], []], [1, 2.5], (1, 2), range(3), np.float32(2), 2**63]
)
def test_tensor_infers_what_numpy_does(device, data):
    assert_same(tk.tensor(data, device=device), np.array(data))


def test_tensor_always_copies():
    array = np.ones(3)
    for source in (array, tk.from_numpy(array), [array], memoryview(array)):
        assert not np.shares_memory(tk.tensor(source).numpy(), array)
    assert tk.tensor([tk.tensor(1), tk.tensor(2)], "int8").tolist() == [1, 2]


def test_large_integers_are_not_rounded_on_the_way():
    assert tk.tensor([2**63 - 1, 1.0], "int64").tolist() == [2**63 - 1, 1]
    assert tk.tensor([2**64 - 1, 0], "uint64").tolist() == [2**64 - 1, 0]
    assert tk.tensor(2**100 + 2**76 + 1, "float32").item() == 2.0**100 + 2.0**77


def test_creation_functions_follow_numpy(device):
    like = np.ones((2, 3), "int16")
    for name, arguments in [
        ("zeros", [3]),
        ("ones", [(2, 0), "int8"]),
        ("full", [(), 7]),
        ("full", [[2], 1.5, "float16"]),
        ("zeros_like", [like]),
        ("ones_like", [like, "bool"]),
        ("full_like", [like, 4]),
        ("arange", [5]),
        ("arange", [1, 2, 0.25]),
        ("arange", [5, 0, -2, "int8"]),
    ]:
        made = getattr(tk, name)(*arguments, device=device)
        assert_same(made, getattr(np, name)(*arguments))
        assert made.device == tk.zeros_like(made).device == tk.tensor(made).device == device
    assert tk.empty_like(like).desc == tk.empty((2, 3), tk.int16).desc == tk.TensorDesc((2, 3), "int16")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.zeros((2**40, 2**40)), OverflowError, "too large"),
        (lambda: tk.zeros(2**64), OverflowError, "int64"),
        (lambda: tk.zeros(2**55), MemoryError, "cannot allocate"),
        (lambda: tk.zeros(-1), ValueError, "negative"),
        (lambda: tk.zeros(1, "float"), TypeError, "unknown dtype 'float'.*float32"),
        (lambda: tk.zeros(1, device="Ascend"), ValueError, "devices here are cpu"),
        (lambda: tk.full(2, 300, "uint8"), OverflowError, "300"),
        (lambda: tk.arange(300, dtype="uint8"), OverflowError, "299"),
        (lambda: tk.arange(0, 1, 0), ValueError, "zero"),
        (lambda: tk.tensor([[1], [1, 2]]), ValueError, "inhomogeneous"),
        (lambda: tk.tensor([2**70]), OverflowError, "int64"),
        (lambda: tk.tensor(np.array(["a"])), TypeError, "unknown dtype"),
        (lambda: tk.Tensor(), TypeError, "tk.tensor"),
        (lambda: tk.zeros(2).item(), ValueError, "has 2"),
        (lambda: bool(tk.zeros(0)), ValueError, "has 0"),
        (lambda: float(tk.tensor(1j)), TypeError, "complex"),
        (lambda: int(tk.tensor(np.inf)), OverflowError, "inf"),
        (lambda: list(tk.tensor(1)), TypeError, "rank-0"),
        (lambda: tk.set_num_threads(0), ValueError, "from 1"),
        (lambda: tk.TensorDesc(None), TypeError, "expected a sequence"),
        (lambda: tk.TensorDesc(np.array(3)), TypeError, "expected a sequence"),
        (lambda: tk.TensorDesc({1: 2}), TypeError, "expected a sequence"),
        (lambda: tk.TensorDesc((1,), name=None), TypeError, "name"),
        (lambda: tk.TensorDesc((1,), format="CHW"), ValueError, "NCHW"),
    ],
)
def test_errors_are_ours_and_survive_pickling(call, error, message):
    with raises(error, message) as caught:
        call()
    restored = pickle.loads(pickle.dumps(caught.value))
    assert (type(restored), str(restored)) == (caught.type, str(caught.value))


def test_one_element_converts_at_any_rank(device):
    t = tk.tensor([[[2.5]]], device=device)
    assert (t.item(), float(t), int(t), bool(t), complex(t), f"{t:.2f}") == (2.5, 2.5, 2, True, 2.5, "2.50")


def test_it_behaves_as_an_object():
    t = tk.arange(6).reshape(2, 3)
    assert (len(t), t.ndim, t.size, t.nbytes, t.strides, t.T.strides) == (2, 2, 6, 48, (3, 1), (1, 3))
    assert [row.tolist() for row in t] == [[0, 1, 2], [3, 4, 5]]
    assert t[1][2] == 5
    assert (t > t[0]).tolist() == [[False] * 3, [True] * 3]
    assert t != "text"
    assert {t: 1}[t] == 1
    assert weakref.ref(t)() is t
    assert not np.shares_memory(copy.deepcopy(t).numpy(), t.numpy())
    assert str(t.device) == "cpu"
    assert t.device == "CPU" == tk.devices()[0] == pickle.loads(pickle.dumps(t.device))


def test_desc():
    desc = tk.TensorDesc(("batch", 3), tk.int8, "NCHW", "x")
    assert repr(desc) == "TensorDesc(shape=('batch', 3), dtype='int8', format='NCHW', name='x')"
    assert pickle.loads(pickle.dumps(desc)) == desc != tk.TensorDesc(("batch", 3))


def test_repr():
    assert repr(tk.tensor([0.1, -np.inf, 1e-20], "float32")) == "tensor([  0.1,  -inf, 1e-20], dtype=float32)"
    assert repr(tk.tensor([0.1, 65504], "float16")) == "tensor([    0.1, 65504.0], dtype=float16)"
    assert repr(tk.tensor(1 - 2j)) == "tensor(1.0-2.0j, dtype=complex128)"
    assert repr(tk.zeros((0, 2), "bool")) == "tensor([], shape=[0, 2], dtype=bool)"
    assert (
        repr(tk.arange(2000))
        == "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)"
    )
    assert max(map(len, repr(tk.arange(100)).splitlines()[:-1])) <= 80
    assert len(repr(tk.from_numpy(np.broadcast_to(1, (2,) * 40)))) < 100_000


def test_to_gives_the_tensor_itself_when_nothing_changes(device):
    t = tk.ones((2, 3), "float32", device).T
    unchanged = [
        t.to(),
        t.to(None),
        t.to("float32"),
        t.to(device.type.upper()),
        t.to(t.device, tk.float32, True),
        t.to(t[0]),
    ]
    assert all(result is t for result in [*unchanged, t.to(other=t), t.to(device=None, dtype=None)])
    for result in (
        t.to(copy=True),
        t.to(None, False, True),
        t.to(device, None, False, True),
        t.to(t, True, True),
    ):
        assert_same(result, np.ones((3, 2), "float32"))
        result[...] = 0
        assert_same(t, np.ones((3, 2), "float32"))


def test_every_signature_of_to(device):
    t, other = tk.ones(2, device=device), tk.ones((), "int8", device)
    results = [
        t.to("int8"),
        t.to(tk.int8, True),
        t.to(dtype="int8", copy=True),
        t.to(None, "int8"),
        t.to(other),
    ]
    results += [tk.ones(2).to(str(device), "int8"), tk.ones(2).to(other=other)]
    on_cpu = [t.to("cpu", "int8"), t.to("int8", device="cpu"), t.to(np.ones((), "int8"))]
    assert {result.device for result in results} == {device}
    assert {result.device for result in on_cpu} == {"cpu"}
    for result in results + on_cpu:
        assert_same(result, np.ones(2, "int8"))


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (["Ascend"], {}, ValueError, "devices here are cpu"),
        (["cuda:99"], {}, ValueError, "devices here are cpu"),
        ([3], {}, TypeError, "a dtype, a device or a tensor"),
        (["int8", "cpu"], {}, TypeError, "non_blocking must be a bool"),
        (["int8", False, False, False], {}, TypeError, "at most 3"),
        (["int8"], {"dtype": "int8"}, TypeError, "two values"),
        ([], {"other": np.ones(1), "dtype": "int8"}, TypeError, "`other`"),
        ([], {"blocking": True}, TypeError, "'blocking'"),
    ],
)
def test_to_refuses(arguments, keywords, error, message):
    with raises(error, message):
        tk.ones(1).to(*arguments, **keywords)


@pytest.mark.parametrize("shared", ["no", "imported", "exported"])
def test_non_blocking_reads_the_source_as_it_was(device, shared):
    array = np.ones(1 << 21, "float32")
    source = tk.from_numpy(array) if shared == "imported" else tk.tensor(array)
    writer = {"no": lambda: source, "imported": lambda: array, "exported": source.numpy}[shared]()
    results = [
        source.to(device, "float16", non_blocking=True).to("cpu", "int32", non_blocking=True)[::-1]
        for _ in range(4)
    ]
    writer[-1] = 5
    assert results[0][0].item() == 1
    assert results[1].numpy().max() == 1
    assert np.from_dlpack(results[2]).max() == 1
    results[3].synchronize()
    assert results[3][:2].tolist() == [1, 1]


def test_the_interpreter_exits_cleanly_with_work_under_way(device):
    code = """
import threading, numpy as np, tensorkiln as tk
assert not {"torch", "onnx", "setuptools"} & set(sys.modules)
def spin():
    while True:
        tk.from_numpy(np.ones(50_000)).to(sys.argv[1], "int8")
threading.Thread(target=spin, daemon=True).start()
pending = [tk.ones(1 << 22).to(sys.argv[1], "float16", non_blocking=True) for _ in range(4)]
print("done")
"""
    assert run_python(code, device) == "done\n"
