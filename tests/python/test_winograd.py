"""Three-tap convolutions with fewer multiplications give the definition's results."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx_text import model, noise, run
from reports import launches, stored

import tensorkiln as tk


def convolution(shape, weights, pads, tail="y = Identity(c)", **attributes):
    options = "".join(f", {name} = {value}" for name, value in attributes.items())
    text = f"""g (float{list(shape)} x) => (y) {{
        c = Conv<pads = {list(pads)}{options}>(x, w, b)
        {tail}
    }}"""
    return model(text.replace("'", ""), w=weights, b=noise(len(weights), seed=2))


def defined(x, weights, pads, group=1, bias=1):
    """In float64, one tap at a time, so that a NaN goes only where it should."""
    rank = x.ndim - 2
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    windows = sliding_window_view(padded, weights.shape[2:], tuple(range(2, x.ndim)))
    total = 0
    with np.errstate(invalid="ignore"):
        for tap in np.ndindex(weights.shape[2:]):
            images = windows[(..., *tap)].reshape(len(x), group, -1, *windows.shape[2 : x.ndim])
            filters = weights[(..., *tap)].reshape(group, -1, weights.shape[1])
            total = total + np.einsum("ngc...,gfc->ngf...", images, filters)
    biases = bias * noise(len(weights), seed=2).reshape(-1, *[1] * rank)
    return total.reshape(len(x), -1, *total.shape[3:]) + biases


def compiled(source):
    program = tk.compile(source)
    assert launches(program, "unrolled")
    return program


def assert_near(actual, expected):
    """The documented bound is relative to the largest result."""
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert actual.shape == expected.shape
    assert np.abs(actual[finite] - expected[finite]).max() < 1e-5 * np.abs(expected[finite]).max()


@pytest.mark.parametrize(
    ("shape", "filters", "pads", "group"),
    [
        ((1, 32, 52, 52), (32, 32, 3, 3), (1, 1, 1, 1), 1),
        ((2, 35, 17, 30), (29, 35, 3, 3), (0, 2, 1, 0), 1),
        ((1, 192, 10, 10), (192, 192, 3, 3), (1, 1, 1, 1), 1),
        ((1, 64, 22, 23), (96, 32, 3, 3), (1, 0, 0, 1), 2),
        ((2, 96, 301), (80, 96, 3), (1, 1), 1),
        ((1, 96, 19, 26), (96, 96, 3, 1), (1, 0, 1, 0), 1),
    ],
)
def test_sizes_that_the_tiles_do_and_do_not_divide(shape, filters, pads, group):
    x, weights = noise(*shape), noise(*filters, seed=1)
    program = compiled(convolution(shape, weights, pads, group=group))
    assert_near(run(program, x=x)[0], defined(x, weights, pads, group))


def test_symbolic_sizes_with_a_residual_and_a_second_layer():
    weights, pads = noise(24, 24, 3, 3, seed=1) / 15, (1, 1, 1, 1)
    tail = "s = Add(c, x) r = Relu(s) y = Conv<pads = [1, 1, 1, 1]>(r, w, b)"
    program = compiled(convolution(("n", 24, "h", "w_"), weights, pads, tail))
    for batch, height, width in [(1, 1, 1), (2, 3, 9), (1, 8, 4), (3, 13, 6), (1, 34, 71)]:
        x = noise(batch, 24, height, width)
        expected = defined(np.maximum(defined(x, weights, pads) + x, 0), weights, pads)
        assert_near(run(program, x=x)[0], expected)
    assert run(program, x=noise(0, 24, 5, 5))[0].shape == (0, 24, 5, 5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_reaches_exactly_the_outputs_that_depend_on_it(value):
    x, weights, pads = noise(1, 32, 26, 26), noise(36, 32, 3, 3, seed=1), (1, 1, 1, 1)
    program = compiled(convolution(x.shape, weights, pads))
    for row, column in [(0, 0), (3, 4), (9, 14), (25, 25)]:
        x[0, row, row, column] = value
    [y] = run(program, x=x)
    assert np.count_nonzero(~np.isfinite(y)) == 36 * (4 + 9 + 9 + 4)
    assert_near(y, defined(x, weights, pads))


def test_an_infinite_weight_stays_in_its_filter():
    x, weights, pads = np.abs(noise(1, 32, 26, 26)), noise(32, 32, 3, 3, seed=1), (1, 1, 0, 0)
    weights[5, 7, 1, 2] = np.inf
    assert_near(run(compiled(convolution(x.shape, weights, pads)), x=x)[0], defined(x, weights, pads))


def test_a_transform_that_overflows_does_not_spoil_a_result_that_fits():
    x, weights, pads = noise(1, 32, 26, 26), noise(32, 32, 3, 3, seed=1) * 1e-4, (1, 1, 1, 1)
    x = np.sign(x) * np.float32(3e38)
    assert_near(run(compiled(convolution(x.shape, weights, pads)), x=x)[0], defined(x, weights, pads))


@pytest.mark.parametrize("size", [3, 10, 30, 100, 1e4, 1e9, 1e25])
@pytest.mark.parametrize("channels", [slice(0, 1), slice(None)])
@pytest.mark.parametrize(
    ("shape", "pads"), [((1, 96, 301), (2, 0)), ((1, 35, 26, 27), (1, 1, 1, 1))], ids=["causal", "image"]
)
def test_a_large_value_spoils_no_result_whose_window_does_not_hold_it(shape, pads, channels, size):
    rank = len(shape) - 2
    x, weights = noise(*shape), noise(83, shape[1], *[3] * rank, seed=1)
    for place in 2, 9, 16, 23:
        x[(0, channels, *[place] * rank)] = size
    [y], expected = run(compiled(convolution(shape, weights, pads)), x=x), defined(x, weights, pads)
    assert_near(y, expected)
    assert (np.abs(y - expected).max(1) < 2e-4 * np.abs(expected).max(1)).all()


@pytest.mark.parametrize("spike", [1e3, 1e5, 3e7])
@pytest.mark.parametrize("loud", [np.s_[::8], np.arange(80) != 37], ids=["a few", "all but one"])
@pytest.mark.parametrize(
    ("shape", "pads"), [((1, 96, 301), (2, 0)), ((1, 35, 26, 27), (1, 1, 1, 1))], ids=["causal", "image"]
)
@pytest.mark.parametrize("scale", [1, 1e-25])
def test_filters_with_large_results_do_not_vouch_for_the_others(shape, pads, loud, spike, scale):
    rank = len(shape) - 2
    x, weights = noise(*shape), noise(80, shape[1], *[3] * rank, seed=1)
    x[:, 0], weights[:, 0] = spike / 30, 0
    weights[loud, 0] = 1
    weights[37] *= np.float32(scale)
    for place in 2, 9, 16, 22:
        x[(0, 5, *[place] * rank)] = spike
    source = model(f"g (float{list(shape)} x) => (y) {{ y = Conv<pads = {list(pads)}>(x, w) }}", w=weights)
    [y], expected = run(compiled(source), x=x), defined(x, weights, pads, bias=0)
    own_size = np.maximum(np.abs(expected), np.sqrt(defined(x**2, weights.astype(float) ** 2, pads, bias=0)))
    assert (np.abs(y - expected) < 3e-3 * own_size).all()


@pytest.mark.parametrize("size", [3, 10, 30, 100, 1e4])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e20])
def test_nor_does_one_that_meets_only_zero_weights(size, scale):
    x, weights, pads = noise(1, 64, 28, 28), noise(64, 64, 3, 3, seed=1), (0, 0, 0, 0)
    x[:, :, -1], weights[:, :, 2] = -size, 0
    x *= np.float32(scale)
    text = "g (float[1, 28, 28, 64] x) => (y) { t = Transpose<perm = [0, 3, 1, 2]>(x)  y = Conv(t, w) }"
    [y] = run(compiled(model(text, w=weights)), x=x.transpose(0, 2, 3, 1))
    assert_near(y, defined(x, weights, pads, bias=0))


def test_nor_do_large_values_that_cancel_between_channels():
    x, weights, pads = noise(1, 64, 26, 26), noise(64, 64, 3, 3, seed=1), (1, 1, 1, 1)
    x[0, [0, 40], 9, 9], weights[:, 40] = 1e8, -weights[:, 0]
    [y], expected = run(compiled(convolution(x.shape, weights, pads)), x=x), defined(x, weights, pads)
    y[..., 8:11, 8:11] = expected[..., 8:11, 8:11]
    assert_near(y, expected)


@pytest.mark.parametrize("size", [10, 100, 200, 400])
def test_nor_do_large_values_that_add_up_over_many_channels(size):
    x, weights, pads = noise(1, 512, 28, 28), noise(32, 512, 3, 3, seed=1), (1, 1, 1, 1)
    x[..., 2::7, 2::7], weights[3] = size, 1
    [y], expected = run(compiled(convolution(x.shape, weights, pads)), x=x), defined(x, weights, pads)
    assert_near(y, expected)
    assert (np.abs(y - expected).max(1) < 2e-4 * np.abs(expected).max(1)).all()


def test_a_layer_with_a_sparse_filter_is_left_alone():
    weights = noise(64, 64, 3, 3)
    weights[7] = 0
    assert launches(tk.compile(convolution((1, 64, 28, 28), weights, (1, 1, 1, 1))), "unrolled")
    weights[7, 50, 1, 1] = 1
    assert not launches(tk.compile(convolution((1, 64, 28, 28), weights, (1, 1, 1, 1))), "unrolled")


def test_a_window_of_zeros_gives_just_the_bias():
    x, weights, pads = noise(1, 32, 26, 26), noise(32, 32, 3, 3, seed=1), (1, 1, 1, 1)
    x[..., 10:] = 0
    [y] = run(compiled(convolution(x.shape, weights, pads)), x=x)
    assert (y[..., 11:] == noise(32, seed=2)[:, None, None]).all()


def test_ordinary_data_is_not_computed_again():
    # Whole numbers would then come out exact.
    x, weights = np.round(noise(1, 32, 32, 32) * 4), np.round(noise(32, 32, 3, 3, seed=1) * 4)
    source = model("g (float[1, 32, 32, 32] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }", w=weights)
    [y] = run(compiled(source), x=x)
    assert (y != np.round(y)).reshape(2, 16, 8, 4, 8, 4).any((1, 3, 5)).all()


@pytest.mark.parametrize("attributes", [{"strides": [2, 2]}, {"dilations": [2, 2]}])
def test_other_windows_are_left_alone(attributes):
    source = convolution((1, 64, 40, 40), noise(64, 64, 3, 3), (1, 1, 1, 1), **attributes)
    assert not launches(tk.compile(source), "unrolled")


def test_it_can_be_switched_off_and_whole_numbers_are_then_exact():
    x, weights = np.round(noise(1, 32, 26, 26) * 4), np.round(noise(32, 32, 3, 3, seed=1) * 4)
    source = convolution(x.shape, weights, (1, 1, 1, 1))
    expected = defined(x, weights, (1, 1, 1, 1)).astype(np.float32)
    np.testing.assert_array_equal(run(tk.compile(source, disable=["winograd"]), x=x)[0], expected)


@pytest.mark.parametrize(("widths", "filters"), [((16, 20), (64, 64)), ((16, 16), (76, 80))])
def test_layers_whose_tiles_are_padded_to_one_size_do_not_share_code(widths, filters):
    pads = (1, 1, 1, 1)
    for width, count in zip(widths, filters, strict=True):
        x, weights = noise(1, 64, 16, width), noise(count, 64, 3, 3, seed=1)
        program = compiled(convolution(x.shape, weights, pads))
        assert_near(run(program, x=x)[0], defined(x, weights, pads))


def test_a_reader_of_single_rows_does_not_take_the_tiles_apart():
    x, weights, pads = noise(1, 32, 32, 32), noise(32, 32, 3, 3, seed=1), (1, 1, 1, 1)
    tail = """s = Constant<value_ints = [1, 32, 8, 4, 32]>() r = Reshape(c, s)
        m = Constant<value_ints = [1]>() y = ReduceMax(r, m)"""
    program = compiled(convolution(x.shape, weights, pads, tail))
    assert [8, 4, 8, 4, 32] in [tensor["shape"] for tensor in stored(program)]
    assert_near(run(program, x=x)[0], defined(x, weights, pads).max(1).reshape(1, 1, 8, 4, 32))


def test_a_lookup_by_the_result_sees_no_sums_from_beyond_the_edge():
    # Every real sum is 288, and those of an overhanging tile would be smaller.
    tail = "d = Sub(c, offset) r = Round(d) i = Cast<to = 7>(r) y = Gather(table, i)"
    text = f"""g (float[1, 29, 29, 32] x) => (y) {{
        t = Transpose<perm = [0, 3, 1, 2]>(x) v = Conv(t, w) c = Transpose<perm = [0, 2, 3, 1]>(v) {tail}
    }}"""
    source = model(text, w=np.ones((32, 32, 3, 3), "f"), offset=np.float32(287), table=np.float32([5, 7]))
    [y] = run(source, x=np.ones((1, 29, 29, 32), "f"))
    np.testing.assert_array_equal(y, np.full((1, 27, 27, 32), 7))
