"""Sparse initializers and constants, which stand for dense tensors."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_text import f32, model, run
from tensor_support import raises

import tensorkiln as tk


def with_sparse(indices, shape):
    values, where = numpy_helper.from_array(f32([5, 7]), "w"), numpy_helper.from_array(np.int64(indices))
    sparse = helper.make_sparse_tensor(values, where, shape)
    source = model("g () => (float y) { y = Add(w, c) }")
    source.graph.sparse_initializer.append(sparse)
    source.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    return source


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_an_index_is_flat_or_by_axis(indices):
    assert run(with_sparse(indices, [2, 3]))[0].tolist() == [[0, 10, 0], [0, 0, 14]]


@pytest.mark.parametrize(
    ("indices", "shape", "kind", "message"),
    [
        ([1, 6], [2, 3], ValueError, "the index 6 for a size of 6"),
        ([[0, -1], [1, 2]], [2, 3], ValueError, "the index -1"),
        ([1], [2, 3], ValueError, "an int64 index for each"),
        ([0, 1], [-2, -3], ValueError, "the size -2"),
        ([0, 1], [2**40, 2**40], NotImplementedError, "once dense"),
    ],
)
def test_a_bad_one_is_refused(indices, shape, kind, message):
    with raises(kind, message):
        tk.compile(with_sparse(indices, shape))
