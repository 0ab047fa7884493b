"""`Tensor.to_format` and `TensorDesc`."""

import copy
import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorkiln as tk

FORMATS = ["ND", "NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"]


def arranged(x, format):
    """By the position that the manual gives for each element."""
    c0 = 32 if x.itemsize == 1 else 16
    index = np.indices(x.shape)
    if format in ("ND", "NCHW"):
        return x
    if format == "FRACTAL_NZ":
        *batch, h, w = index
        shape = (*x.shape[:-2], -(-x.shape[-1] // c0), -(-x.shape[-2] // 16), 16, c0)
        position = (*batch, w // c0, h // 16, h % 16, w % c0)
    else:
        (n, c, h, w), (images, channels, height, width) = index, x.shape
        c1 = -(-channels // c0)
        shape, position = {
            "NHWC": ((images, height, width, channels), (n, h, w, c)),
            "NC1HWC0": ((images, c1, height, width, c0), (n, c // c0, h, w, c % c0)),
            "FRACTAL_Z": (
                (c1 * height * width, -(-images // 16), 16, c0),
                (c // c0 * height * width + h * width + w, n // 16, n % 16, c % c0),
            ),
        }[format]
    result = np.zeros(shape, x.dtype)
    result[position] = x
    return result


def sample(shape, dtype=np.float32):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


def assert_holds(tensor, expected):
    actual = tensor.numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "dtype",
    [bool, np.int8, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16, np.float32, np.uint64, np.complex128],
)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (17, 35, 2, 3), (16, 32, 16, 32), (2, 3, 19, 33), (2, 0, 3, 1)]
)
def test_each_format_puts_elements_where_the_table_says_and_converts_back(dtype, shape):
    x = sample(shape, dtype)
    for format in FORMATS:
        t = tk.from_numpy(x).to_format(format)
        assert t.format == t.desc.format == format
        assert_holds(t, arranged(x, format))
        assert_holds(t.to_format("NCHW"), x)


def test_the_result_does_not_depend_on_the_formats_on_the_way():
    x = sample((3, 18, 5, 17))
    for first, second, last in itertools.product(FORMATS, repeat=3):
        assert_holds(tk.from_numpy(x).to_format(first).to_format(second).to_format(last), arranged(x, last))


@pytest.mark.parametrize("format", FORMATS)
def test_sources_may_have_any_strides(format):
    base = sample((6, 40, 7, 20))
    for x in (
        base[::-2, 3:, :, ::2],
        base.transpose(3, 1, 0, 2),
        np.broadcast_to(base[:1, :, :1], (2, 40, 3, 20)),
    ):
        assert_holds(tk.from_numpy(x).to_format(format), arranged(x, format))


@pytest.mark.parametrize("shape", [(5, 3), (32, 16), (2, 17, 40), (2, 1, 3, 4, 18), (0, 4)])
def test_fractal_nz_takes_any_leading_axes(shape):
    x = sample(shape)
    t = tk.from_numpy(x).to_format("FRACTAL_NZ")
    assert_holds(t, arranged(x, "FRACTAL_NZ"))
    assert_holds(t.to_format("ND"), x)


def test_the_origin_is_the_last_format_without_blocks():
    t = tk.zeros((2, 3, 4, 5), "int8")
    assert (t.format, t.desc.origin_shape, t.desc.origin_format) == ("ND", None, None)
    assert t.to_format("NC1HWC0").desc == tk.TensorDesc(
        (2, 1, 4, 5, 32), "int8", "NC1HWC0", origin_shape=(2, 3, 4, 5), origin_format="ND"
    )
    desc = t.to_format("NHWC").to_format("NC1HWC0").to_format("FRACTAL_Z").desc
    assert (desc.origin_shape, desc.origin_format) == ((2, 4, 5, 3), "NHWC")


def test_memory_is_shared_only_when_no_element_moves():
    image = sample((2, 4, 5, 3))
    t = tk.from_numpy(image).permute(0, 3, 1, 2).to_format("NHWC")
    assert t.shape == image.shape
    assert np.shares_memory(t.numpy(), image)
    assert t.to_format("nhwc") is t
    assert not np.shares_memory(t.to_format("NCHW").numpy(), image)


@pytest.mark.parametrize("format", FORMATS[1:])
def test_whole_copies_keep_the_format_and_views_lose_it(format):
    x = sample((2, 19, 3, 4))
    t = tk.from_numpy(x).to_format(format)
    copies = [t.clone(), t.contiguous(), tk.tensor(t), copy.deepcopy(t), pickle.loads(pickle.dumps(t))]
    for other in *copies, t.to("float64"), t.to("int8", non_blocking=True):
        assert (other.shape, other.format) == (t.shape, format)
        assert np.array_equal(other.to_format("NCHW").numpy(), x)
    assert {view.format for view in (t[0], t[:1], t.T, t.reshape(-1))} == {"ND"}


def test_a_cast_keeps_the_blocks_until_the_next_conversion():
    x = sample((1, 40, 2, 2))
    narrow = tk.from_numpy(x).to_format("NC1HWC0").to("int8")
    assert narrow.shape == (1, 3, 2, 2, 16)
    assert_holds(narrow.to_format("NC1HWC0"), arranged(x.astype(np.int8), "NC1HWC0"))


@pytest.mark.parametrize(
    ("shape", "format", "message"),
    [
        ((2, 3), "NC1HWC0", r"to_format: the format NC1HWC0 needs 4 axes.*\[2, 3\]"),
        ((2, 3, 4), "NHWC", "needs 4 axes"),
        ((5,), "FRACTAL_NZ", "at least 2 axes"),
        ((2, 3), "HWCN", "unknown format 'HWCN': the formats are ND, NCHW, NHWC"),
    ],
)
def test_a_conversion_that_makes_no_sense_is_refused(shape, format, message):
    with pytest.raises(ValueError, match=message):
        tk.zeros(shape).to_format(format)


def test_a_desc_has_ranges_for_its_named_sizes():
    desc = tk.TensorDesc(["n", 3, "w", "h"], ranges={"h": 7, "w": (2, None), "n": (1, 8)})
    assert list(desc.ranges.items()) == [("n", (1, 8)), ("w", (2, None)), ("h", (7, 7))]
    assert desc == pickle.loads(pickle.dumps(desc)) == eval(repr(desc), vars(tk))
    assert desc != tk.TensorDesc(desc.shape)
    assert len({desc, copy.copy(desc)}) == 1
    with pytest.raises(ValueError, match=r"no dimension 'm' in the shape \[n\]"):
        tk.TensorDesc(["n"], ranges={"m": (1, 2)})
    with pytest.raises(ValueError, match="'n' is given 3 to 2"):
        tk.TensorDesc(["n"], ranges={"n": (3, 2)})
