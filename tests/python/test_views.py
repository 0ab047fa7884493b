"""Indexing, views and assignment do what NumPy's do."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensor_support import DTYPES, assert_same, raises

import tensorkiln as tk

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)


def keys(shape):
    return arrays.basic_indices(shape, allow_newaxis=True)


def numpy_view(array, key):
    """A rank-0 array where NumPy would give a scalar."""
    key = key if isinstance(key, tuple) else (key,)
    return array[key if Ellipsis in key else (*key, ...)]


@st.composite
def views(draw, device):
    """The same view of a tensor and of an equal array, and then those two."""
    shape = draw(
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=draw(st.sampled_from([0, 2, 2])), max_side=6)
    )
    theirs = np.arange(math.prod(shape)).astype(draw(st.sampled_from(DTYPES))).reshape(shape)
    ours = tk.from_numpy(theirs.copy()).to(device)
    tensor, array = ours, theirs
    for _ in range(draw(st.integers(0, 3))):
        if draw(st.booleans()):
            key = draw(keys(array.shape))
            tensor, array = tensor[key], numpy_view(array, key)
        else:
            axes = draw(st.permutations(range(array.ndim)))
            tensor, array = tensor.permute(axes), array.transpose(axes)
    return tensor, array, ours, theirs


def is_view_of(tensor, base):
    """It overwrites both."""
    base[...] = 0
    tensor[...] = 1
    return bool(base.to("cpu").numpy().any())


@seeded
@given(st.data())
def test_views_match(device, data):
    tensor, array, base, _ = data.draw(views(device))
    assert_same(tensor, array)
    assert_same(tensor.clone(), array)
    assert_same(tensor.T, array.T)
    assert tensor.tolist() == array.tolist()
    assert tensor.is_contiguous() == array.flags.c_contiguous == (tensor.contiguous() is tensor)
    assert array.size == 0 or is_view_of(tensor, base)


@seeded
@given(st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(device, data):
    tensor, array, ours, theirs = data.draw(views(device))
    shape, left = [], array.size
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([d for d in range(1, max(left, 1) + 1) if left % d == 0])))
        left //= shape[-1]
    shape.insert(data.draw(st.integers(0, len(shape))), data.draw(st.sampled_from([left, -1])))
    assert_same(tensor.reshape(shape), array.reshape(shape))
    is_view = np.shares_memory(array.reshape(shape), theirs)
    assert is_view_of(tensor.reshape(*shape), ours) == is_view


@seeded
@given(st.data())
def test_assignment_broadcasts_and_writes_through(device, data):
    tensor, array, ours, theirs = data.draw(views(device))
    key = data.draw(keys(array.shape))
    target = numpy_view(array, key)
    shape = [data.draw(st.sampled_from([size, 1])) for size in target.shape][data.draw(st.integers(0, 4)) :]
    value = (np.arange(math.prod(shape)) % 7 + 1).reshape(shape).astype("float32")
    forms = [
        value,
        tk.from_numpy(value),
        tk.tensor(value, tensor.dtype, device),
        *([value.tolist()] if value.size else []),
    ]
    tensor[key] = forms[data.draw(st.integers(0, len(forms) - 1))]
    target[...] = value
    assert_same(ours, theirs)


@seeded
@given(st.slices(40), st.slices(40))
def test_overlapping_assignment_reads_the_old_values(device, to, source):
    array, tensor = np.arange(40), tk.arange(40, device=device)
    count = min(len(array[to]), len(array[source]))
    array[to][:count] = array[source][:count].copy()
    tensor[to][:count] = tensor[source][:count]
    assert_same(tensor, array)


def test_slice_bounds_of_any_size_are_clamped():
    assert tk.arange(3)[-(10**30) : 10**30].tolist() == [0, 1, 2]
    assert tk.arange(3)[:: -(10**30)].tolist() == [2]
    assert tk.arange(3)[np.int8(1) : tk.tensor(2)].tolist() == [1]


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "index 2 is out of range for axis 0 with size 2"),
        ((0, -4), IndexError, "index -4 is out of range for axis 1"),
        (2**70, IndexError, "does not fit"),
        ((0, 0, 0), IndexError, "too many indices"),
        ((0,) * 500, IndexError, "too many indices"),
        ((None,) * 63, IndexError, "more than 64 axes"),
        ((..., ...), IndexError, "one ellipsis"),
        (1.0, IndexError, "not float"),
        (np.array([0.5]), IndexError, "not float64"),
        (slice(None, None, 0), ValueError, "zero"),
        (slice(0.5), TypeError, "integers"),
    ],
)
def test_a_bad_index_changes_nothing(device, key, error, message):
    t = tk.zeros((2, 3), device=device)
    with raises(error, message):
        t[key]
    with raises(error, message):
        t[key] = 1
    assert_same(t, np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("dtype", "value", "error", "message"),
    [
        ("uint8", 256, OverflowError, "256 does not fit in uint8"),
        ("uint8", np.int64(-1), OverflowError, "-1"),
        ("int8", [1, 128], OverflowError, "128"),
        ("int64", 2**63, OverflowError, "9223372036854775808"),
        ("int64", -(2**63) - 1, OverflowError, "-9223372036854775809"),
        ("int32", math.nan, ValueError, "nan"),
        ("float16", 1e6, OverflowError, "float16"),
        pytest.param("float64", 10**400, OverflowError, "float64", id="huge"),
        ("float32", 1j, TypeError, "complex"),
        ("float32", "1", TypeError, "not str"),
        ("float32", None, TypeError, "NoneType"),
        ("float32", [1, 2, 3], ValueError, "cannot broadcast"),
    ],
)
def test_a_value_that_does_not_fit_changes_nothing(device, dtype, value, error, message):
    t = tk.zeros(2, dtype, device)
    with raises(error, message):
        t[:] = value
    assert t.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t: t.reshape(4), ValueError, r"f64\[2, 3\] the shape \[4\]"),
        (lambda t: t.reshape(-1, -1), ValueError, "only one"),
        (lambda t: t[:0].reshape(0, -1), ValueError, "ambiguous"),
        (lambda t: t.reshape(2**62, 2**62), OverflowError, "too large"),
        (lambda t: t.reshape(2.0, 3), TypeError, "expected an integer"),
        (lambda t: t.permute(0), ValueError, "each axis"),
        (lambda t: t.permute(0, 2), IndexError, "no axis 2"),
    ],
)
def test_impossible_views_are_refused(change, error, message):
    with raises(error, message):
        change(tk.zeros((2, 3)))
