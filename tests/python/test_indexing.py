"""Indexing by arrays and masks against NumPy: computed now, traced, and as the target of an assignment."""

import numpy as np
import pytest
from tensor_support import DTYPES, assert_same, raises

import tensorkiln as tk


def random_key(rng, shape):
    """Items of every kind for a tensor of that shape, with at least one array."""
    picked = tuple(rng.integers(0, 4, rng.integers(0, 3)))
    items, axis, has_ellipsis = [], 0, False
    while axis < len(shape) and rng.random() < 0.9:
        size, kind = shape[axis], rng.choice(["array", "mask", "index", "slice", "none", "ellipsis", "bool"])
        if kind == "array":
            own = [n if rng.random() < 0.7 else 1 for n in picked[rng.integers(0, 2) :]]
            items.append(rng.integers(-size, size, own).astype(rng.choice(["int64", "int8"])))
            axis += 1
        elif kind == "mask":
            rank = rng.integers(1, len(shape) - axis + 1)
            items.append(rng.random(shape[axis : axis + rank]) < 0.4)
            axis += rank
        elif kind == "index":
            items.append(int(rng.integers(-size, size)))
            axis += 1
        elif kind == "slice":
            items.append(slice(int(rng.integers(-3, 3)), None, int(rng.choice([1, 1, 2, -1]))))
            axis += 1
        elif kind == "ellipsis" and not has_ellipsis:
            items.append(...)
            axis, has_ellipsis = int(rng.integers(axis, len(shape) + 1)), True
        else:
            items.append(None if kind != "bool" or rng.random() < 0.7 else bool(rng.random() < 0.8))
    return tuple(items)


def random_case(rng):
    """An array with any strides, and a key that NumPy accepts for it."""
    while True:
        shape = tuple(rng.integers(1, 5, rng.integers(1, 5)))
        x = rng.permutation(np.prod(shape) * 2).astype(rng.choice(["int8", "float32", "complex128"]))
        x = x.reshape(*shape, 2)[..., 0] if rng.random() < 0.3 else x[: x.size // 2].reshape(shape)
        x = x.T[::-1] if rng.random() < 0.3 else x
        key = random_key(rng, x.shape)
        try:
            x[key]
        except IndexError:
            continue
        if any(isinstance(item, np.ndarray) for item in key):
            return x, key


@pytest.mark.parametrize("seed", range(4))
def test_reads_and_writes_follow_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(400):
        x, key = random_case(rng)
        t = tk.from_numpy(x)
        assert_same(t[key], np.asarray(x[key]))
        expected = x.copy()
        value = rng.integers(0, 100, x[key].shape[rng.integers(0, 2) :])
        expected[key] = t[key] = value
        assert_same(t, expected)


@pytest.mark.parametrize("seed", range(30))
def test_traced_reads_follow_numpy(seed):
    x, key = random_case(np.random.default_rng(seed))
    arrays = {k: item for k, item in enumerate(key) if isinstance(item, np.ndarray)}

    @tk.jit
    def select(x, *given):
        traced = dict(zip(arrays, given, strict=True))
        return x[tuple(traced.get(k, item) for k, item in enumerate(key))]

    first = tk.TensorDesc([f"n{axis}" for axis in range(x.ndim)], x.dtype) if seed % 2 else x
    assert_same(select.compile(first, *arrays.values())(x, *arrays.values()), np.asarray(x[key]))


def test_arrays_that_a_slice_separates_come_first(device):
    x = np.arange(24).reshape(2, 3, 4)
    t = tk.tensor(x, device=device)
    for key in (([0, 1], slice(None), [3, 0]), (1, slice(None), [3, 0]), (slice(None), [[0], [2]], [3, 0])):
        assert_same(t[key], x[key])
        x[key] = t[key] = -1
        assert_same(t, x)
    assert_same(t[t > 6], x[x > 6])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x = np.array([[0, 1], [2, 3], [4, 0]]).astype(dtype)
    assert_same(tk.tensor(x)[[2, 0, -1]], x[[2, 0, -1]])
    assert_same(tk.tensor(x)[:, [True, False]], x[:, [True, False]])


def test_the_kinds_of_index():
    t = tk.arange(5)
    assert t[[]].shape == (0,)
    assert t[range(1, 3)].tolist() == t[(1, 2),].tolist() == t[tk.tensor([1, 2], "uint8")].tolist() == [1, 2]
    assert (t[True].shape, t[np.False_].shape) == ((1, 5), (0, 5))
    t[tk.tensor(2)][...] = 7  # An integer of no axes gives a view.
    t[[0, 1]][...] = 9
    assert t.tolist() == [0, 1, 7, 3, 4]


def test_assignment_takes_the_old_values_and_keeps_the_last():
    t = tk.arange(4)
    t[[1, 2, 3, 0]] = t
    assert t.tolist() == [3, 0, 1, 2]
    t[t] = tk.arange(4)
    assert t.tolist() == [1, 2, 3, 0]
    t[[0, 0, 0]] = [5, 6, 7]
    t[t < 3] += 10
    assert t.tolist() == [7, 12, 3, 10]


def test_a_failed_assignment_changes_nothing():
    t = tk.arange(4, dtype="uint8")
    for key, value, error, message in [
        ([0, 4], 9, IndexError, "index 4 is out of range for axis 0 with size 4"),
        ([0, 1], [1, 2, 3], ValueError, "broadcast"),
        ([0, 1], 300, OverflowError, "300"),
        (t > 0, [9, 300, 9], OverflowError, "300"),
    ]:
        with raises(error, message):
            t[key] = value
    assert t.tolist() == [0, 1, 2, 3]
    with raises(ValueError, "read-only"):
        tk.broadcast_to(t, (2, 4))[[0]] = 1


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((0, [3]), "index 3 is out of range for axis 1"),
        ((None, [-3]), "index -3 is out of range for axis 0"),
        (np.uint64([2**64 - 1]), "out of range"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        ((0, [True, False]), "a mask has the size 2 for axis 1, whose size is 3"),
        ((np.ones((2, 3), bool), 0), "too many indices: 3"),
        ((..., [0], ...), "one ellipsis"),
        ([0.5], "integers or bools, not float64"),
        (0.5, "not float"),
    ],
)
def test_bad_indices(key, message):
    for select in (lambda x: x[key]), tk.jit(lambda x: x[key]):
        with raises(IndexError, message):
            select(tk.ones((2, 3)))


def test_a_mask_is_checked_against_a_symbolic_size():
    descs = tk.TensorDesc(("n",), "int64"), tk.TensorDesc(("m",), "bool")
    program = tk.jit(lambda x, mask: x[mask]).compile(*descs)
    assert program(np.arange(3), np.array([True, False, True])).tolist() == [0, 2]
    assert program(np.arange(0), np.zeros(0, bool)).tolist() == []
    with raises(IndexError, "size 2 for axis 0, whose size is 3"):
        program(np.arange(3), np.array([True, False]))


def test_a_few_elements_of_a_vast_view_cost_little():
    vast = tk.broadcast_to(tk.arange(3), (2**50, 3))
    assert vast[[2**49, 5], 1:].tolist() == [[1, 2], [1, 2]]


def test_a_traced_index_selects_from_a_tensor_with_data():
    table = tk.arange(8).reshape(4, 2)
    program = tk.jit(lambda ids: table[ids, 1] + table[: ids.shape[0], 0]).compile(
        tk.TensorDesc(("n",), "int64")
    )
    assert program(np.array([3, 0, -1])).tolist() == [7, 3, 11]

    def write(ids):
        table[ids] = 0

    with raises(TypeError, "traced index"):
        tk.jit(write)(np.array([1]))
