"""The shortcuts that a call takes when it comes again with the same types."""

import gc
import weakref

import numpy as np
import pytest
from onnx_text import assert_same, counting, f32

import tensorkiln as tk


def often(call):
    return [call() for _ in range(5)][-1]


def test_operands_that_were_one_tensor_need_not_be_again():
    x, y = tk.asarray(counting(6)), tk.asarray(counting(6) + 10)
    often(lambda: x - x)
    assert_same((y - x).numpy(), f32([10] * 6))
    often(lambda: y[1:] - y[:-1])
    assert_same((y[:-1] - y[1:]).numpy(), f32([-1] * 5))


def test_numbers_and_options_count():
    x = tk.asarray(counting(2, 3))
    for number in 2, 3, 2.5, 0.0, -0.0, tk.asarray(f32(7)), tk.asarray(f32(8)):
        expected = x.numpy() * (number.numpy() if isinstance(number, tk.Tensor) else number)
        assert often(lambda: x * number).numpy().tobytes() == expected.tobytes()  # noqa: B023
    for axis in 0, 1:
        assert_same(often(lambda: tk.sum(x, axis=axis)).numpy(), x.numpy().sum(axis))  # noqa: B023


def test_each_result_has_memory_of_its_own():
    often(lambda: tk.zeros(3))[0] = 5
    assert tk.zeros(3).tolist() == [0, 0, 0]


def test_a_view_is_of_this_calls_operand():
    often(lambda: tk.flip(tk.zeros((2, 3))))
    x = tk.zeros((2, 3))
    tk.flip(x)[0, 0] = 1
    assert x.tolist() == [[0, 0, 0], [0, 0, 1]]
    frozen = np.zeros((2, 3))
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tk.flip(tk.from_numpy(frozen))[0, 0] = 1


def test_updates_in_place_happen_every_time():
    x = tk.zeros(3)
    for _ in range(9):
        x += 1
    assert x.tolist() == [9, 9, 9]


@pytest.mark.parametrize("take", [tk.take, tk.jit(tk.take)])
def test_an_index_is_still_checked(take):
    x = tk.asarray(counting(5))
    often(lambda: take(x, tk.asarray([1, 2])))
    with pytest.raises(IndexError, match="index 7 is out of range"):
        take(x, tk.asarray([1, 7]))


def test_a_jitted_function_keeps_its_results_structure():
    x = counting(4, 3)
    for structure in (lambda y: y), (lambda y: (y,)), (lambda y: (y, y + 1)), (lambda y: [y]):
        jitted = tk.jit(lambda x: structure(tk.softmax(x)))  # noqa: B023
        first, last = jitted(x), often(lambda: jitted(x))  # noqa: B023
        assert type(first) is type(last)
        assert_same(np.asarray(first), np.asarray(last))


def test_a_jitted_function_follows_its_arguments_strides():
    x, double = counting(3, 3), tk.jit(lambda x: x + x)
    often(lambda: double(x))
    assert_same(often(lambda: double(x.T)).numpy(), 2 * x.T)


def test_a_jitted_function_does_not_outlive_its_references():
    jitted = tk.jit(lambda x: x + 1)
    for _ in range(3):
        jitted(counting(3))
    program = weakref.ref(jitted.compile(counting(3)))
    del jitted
    gc.collect()
    assert program() is None
