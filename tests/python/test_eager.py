"""The array functions against NumPy, computed now and traced."""

import itertools
import operator
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 3.5, 7.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]


def sample(shape, dtype="float32", seed=0):
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape).astype(dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def assert_matches(got, expected, ulps=8):
    expected = np.asarray(expected)
    assert isinstance(got, tk.Tensor)
    assert (got.shape, str(got.dtype)) == (expected.shape, expected.dtype.name)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got.numpy(), expected)
    else:
        tolerance = ulps * float(ml_dtypes.finfo(expected.dtype).eps)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(
            got.numpy().astype(wide), expected.astype(wide), rtol=tolerance, atol=tolerance
        )


def check(function, *arrays, reference=None, ulps=8):
    """`function` takes a namespace, tk or np, and the arrays."""
    expected = function(np, *arrays) if reference is None else reference
    assert_matches(function(tk, *map(tk.tensor, arrays)), expected, ulps)
    assert_matches(tk.jit(lambda *traced: function(tk, *traced))(*arrays), expected, ulps)


def test_promotion_is_numpys():
    for a, b in itertools.product(DTYPES, DTYPES):
        assert tk.result_type(a, b) == np.result_type(a, b), (a, b)
    for a, number in itertools.product(DTYPES, [True, 1, 1.5, 1j]):
        assert tk.result_type(a, number) == np.result_type(np.dtype(a), number), (a, number)


@pytest.mark.parametrize(
    ("a", "b", "promoted"),
    [
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "int8", "bfloat16"),
        ("bfloat16", "int16", "float32"),
        ("bfloat16", "complex64", "complex64"),
        ("float8_e4m3fn", "float8_e5m2", "float32"),
        ("float8_e5m2", "float16", "float16"),
        ("float8_e4m3fn", "float8_e4m3fn", "float8_e4m3fn"),
        ("int4", "uint4", "int8"),
    ],
)
def test_promotion_of_narrow_types(a, b, promoted):
    result = tk.tensor([1, 2], a) + tk.tensor([2, 2], b)
    assert (str(result.dtype), result.tolist()) == (promoted, [3, 4])


@pytest.mark.parametrize("seed", range(40))
def test_random_operators_dtypes_and_shapes(seed):
    rng = np.random.default_rng(seed)
    names = ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "lt", "ge", "and_", "xor"]
    function = getattr(operator, rng.choice(names))
    shape = rng.choice([0, 1, 2, 3, 9, 17], rng.integers(0, 6), p=[0.04, 0.16, 0.3, 0.3, 0.1, 0.1])
    a, b = (
        sample(
            [size if rng.random() < 0.6 else 1 for size in shape[rng.integers(0, 2) :]],
            rng.choice(DTYPES),
            seed + i,
        )
        for i in range(2)
    )
    try:
        expected = function(a, b)
    except TypeError:
        expected = None
    if expected is None or (function in (operator.lt, operator.ge) and "c" in (a.dtype.kind, b.dtype.kind)):
        with pytest.raises(TypeError):
            function(tk.tensor(a), tk.tensor(b))
    else:
        check(lambda xp, x, y: function(x, y), a, b, reference=expected)


def test_every_pattern_of_broadcasting():
    for first, second in itertools.product(itertools.product([0, 1], repeat=4), repeat=2):
        a, b = (
            sample([n if on else 1 for n, on in zip((2, 3, 2, 11), mask, strict=True)])
            for mask in (first, second)
        )
        assert_matches(tk.subtract(a, b), a - b)
    a = sample((6, 10))
    assert_matches(tk.subtract(a.T[::-2], np.broadcast_to(a[:, 0], (5, 6))), a.T[::-2] - a[:, 0])


@pytest.mark.parametrize(
    "name", ["floor_divide", "remainder", "maximum", "pow", "atan2", "hypot", "copysign", "logaddexp"]
)
def test_special_floats(name):
    a = np.array(SPECIAL, "float32")
    expected, got = getattr(np, name)(a[:, None], a), getattr(tk, name)(a[:, None], a)
    assert_matches(got, expected)
    if name != "maximum":
        np.testing.assert_array_equal(
            np.signbit(got.numpy())[expected == 0], np.signbit(expected)[expected == 0]
        )


FUNCTIONS = (
    "abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 log log1p log2 log10"
    " negative real imag round sign sin sinh sqrt square reciprocal tan tanh isnan isinf isfinite angle"
)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions(name, dtype):
    x = sample(67, dtype) * 3
    # The real axis holds branch cuts, and the sign of zero picks a side.
    edges = (
        SPECIAL
        if dtype == "float32"
        else [complex(re, im) for re in (-2, -0.5, 0.5, 2) for im in (0.0, -0.0)]
    )
    x = np.concatenate([x, np.array(edges, dtype)])
    assert_matches(getattr(tk, name)(x), getattr(np, name)(x))


@pytest.mark.parametrize(("dtype", "huge"), [("complex64", 2e38), ("complex128", 1e308)])
def test_complex_numbers_do_not_overflow_needlessly(dtype, huge):
    z = np.array([huge + huge * 1j, 3 / huge * 1e3 + 4j / huge * 1e3], dtype)
    np.testing.assert_allclose(tk.divide(z, z), [1, 1], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(tk.abs(z), np.hypot(z.real, z.imag), rtol=1e-6)
    np.testing.assert_allclose(tk.sqrt(z), np.sqrt(z), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_arrays(dtype):
    a, b = sample((5, 19), dtype), sample((19, 7), dtype, 1)
    check(lambda xp, a, b: xp.conj(a @ b) * 2j + a[:, :7] ** b[0] - a[:, 1:8] ** 3, a, b, ulps=64)
    check(
        lambda xp, a: xp.prod(a, axis=0) + xp.mean(a) + xp.cumulative_sum(a, axis=1)[2] + xp.var(a, axis=0),
        a,
        ulps=64,
    )
    check(lambda xp, a: xp.where(a.real > 0, a, 1.5) + xp.take(a, np.array([4]), axis=0), a)
    assert_matches(tk.jit(lambda a: a @ b)(a), a @ b, 64)
    z = tk.tensor([1j, 2.5 + 1j], dtype)
    assert [t.tolist() for t in tk.jit(lambda z: (z.to(tk.bool), z != 0, z.to(tk.int8)))(z)] == [
        [False, True],
        [True, True],
        [0, 2],
    ]
    with pytest.raises(TypeError, match=r"less: .*no order"):
        _ = z < z


def test_numbers_are_weak():
    small = tk.tensor([200, 3], "uint8")
    assert_matches(small + 100, np.array([44, 103], "uint8"))
    assert_matches(small / 400, np.array([0.5, 0.0075]))
    assert_matches(2.5 * tk.tensor([2], "float16"), np.array([5], "float16"))
    assert_matches(tk.tensor([1], "float32") * 10**20, np.array([1e20], "float32"))
    assert (small + np.int64(100)).dtype == tk.int64
    assert (small < 300).tolist() == (small > -1).tolist() == [True, True]
    assert tk.clip(small, -5, 1000).tolist() == [200, 3]
    for number in (256, -1, 10**20):
        with pytest.raises(OverflowError, match="add: "):
            _ = small + number


def test_integer_meanings():
    a, b = np.array([7, -7, 7, -7, 5, -128], "int8"), np.array([2, 2, -2, -2, 0, -1], "int8")
    check(lambda xp, a, b: xp.stack([a // b, a % b, a**2, 2 ** abs(b), a >> 1, ~a, xp.floor(a)]), a, b)
    check(
        lambda xp, a, b: xp.stack([a < b, a == b]),
        np.array([2**63, 2**63 - 1, 0], "uint64"),
        np.array([2**63 - 1] * 2 + [-1]),
    )
    with pytest.raises(ValueError, match=r"pow: .*negative"):
        _ = tk.tensor([2]) ** -1


@pytest.mark.parametrize("exponent", [-1, -0.5, 0.5, 2, 3, 4, 1.7])
def test_powers(exponent):
    check(lambda xp, x: x**exponent, np.abs(sample(20)))


def test_the_quick_inverse_root_is_a_power_at_zeros_and_infinities():
    check(lambda xp, x: x**-0.5, np.float32(SPECIAL))


def test_logarithms_of_powers_are_exact():
    assert tk.log2(2.0 ** np.arange(-60, 60)).tolist() == list(range(-60, 60))
    assert tk.log10(10.0 ** np.arange(23)).tolist() == list(range(23))
    assert tk.log10((10.0 ** np.arange(11)).astype("float32")).tolist() == list(range(11))


@pytest.mark.parametrize(
    "name",
    ["sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "argmin", "argmax", "count_nonzero"],
)
def test_reductions(name):
    for dtype, axis, keepdims in [
        ("float32", None, False),
        ("float32", 1, True),
        ("uint8", -1, False),
        ("bool", 0, False),
        ("float64", (0, 2), True),
        ("float64", (), False),
    ]:
        if not (name.startswith("arg") and isinstance(axis, tuple)):
            x = sample((3, 5, 11), dtype)
            check(lambda xp, x, a=axis, k=keepdims: getattr(xp, name)(x, axis=a, keepdims=k), x, ulps=32)


def test_edges_of_reductions():
    empty, x = np.zeros((0, 3), "float32"), np.array([[1, np.nan, 3], [2, 5, 5]], "float32")
    check(lambda xp, x: xp.stack([x.sum(0), x.prod(0), x.mean(0), x.var(0)]), empty)
    check(lambda xp, x: x.max(axis=1), empty)
    check(lambda xp, x: x.max(axis=1) + x.argmax(axis=1) + x.argmin(), x)
    check(lambda xp, x: xp.var(x + 1e4, correction=1, axis=1), x)
    check(lambda xp, x: xp.sum(x, dtype="int8"), np.array([100, 100]))
    check(lambda xp, x: x.sum(), np.array(3, "float32"))
    assert tk.sum(np.ones(5000, "float16")).item() == 5000
    for function in (tk.max, tk.argmin):
        with pytest.raises(ValueError, match=rf"{function.__name__}: there are no elements.*f32\[0, 3\]"):
            function(empty, axis=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_running_product_overflows_only_where_a_prefix_does(dtype):
    info = np.finfo(dtype)
    huge = float(info.max) ** 0.8
    rows = [
        [0, *[huge**0.1] * 300],
        [1 / huge, huge, huge, 1 / huge] * 100,
        [info.smallest_subnormal, info.max, -2, huge, huge, np.inf, 0, 1],
    ]
    for row in rows:
        x = np.array(row, dtype)
        with np.errstate(all="ignore"):
            expected = np.cumulative_prod(x, include_initial=True)
        actual = tk.cumulative_prod(tk.asarray(x), include_initial=True)
        np.testing.assert_allclose(actual, expected, rtol=200 * info.eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("length", [64, 111, 113, 5000])
def test_products_of_the_largest_mantissas(dtype, length):
    info, rng = np.finfo(dtype), np.random.default_rng(length)
    mantissa = (2 - info.eps) * (1 + 1j if dtype is np.complex64 else 1)
    # Powers of two keep the prefixes near 1, very small or very large; the last row ends far below the range.
    wanted = np.array([[0], [info.minexp + 4], [info.maxexp - 6], [0]]) + rng.integers(0, 3, (4, length))
    steps = np.diff(wanted - np.round(np.log2(abs(mantissa)) * np.arange(1, length + 1)), prepend=0)
    steps[3] = -20
    x = (mantissa * 2.0**steps).astype(dtype)
    with np.errstate(under="ignore"):
        expected = np.cumprod(x.astype(np.clongdouble), 1).astype(np.complex128)
    close = partial(np.testing.assert_allclose, rtol=2 * length * info.eps, atol=2 * info.smallest_subnormal)
    for rows, axis in (x, 1), (x.T.copy(), 0):
        close(np.moveaxis(tk.cumulative_prod(rows, axis=axis).numpy(), axis, 1), expected)
        close(tk.prod(rows, axis=axis), expected[:, -1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("zeros", [0, 62, 4094])
def test_a_running_sum_overflows_only_where_a_prefix_does(dtype, zeros):
    info = np.finfo(dtype)
    huge = 2.0 ** (info.maxexp - 1)
    x = np.zeros((2, zeros + 5), dtype)
    x[0, -5:] = huge, -huge, -huge, huge, 0
    x[1] = info.smallest_subnormal
    for rows, axis in (x, 1), (x.T.copy(), 0):
        np.testing.assert_array_equal(tk.cumsum(rows, axis), rows.cumsum(axis))
        np.testing.assert_array_equal(tk.jit(tk.cumsum)(rows, axis), rows.cumsum(axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("length", [8, 128, 132, 5000])
def test_terms_that_cancel_in_turn_stay_in_range(dtype, length):
    huge = 2.0 ** (np.finfo(dtype).maxexp - 1)
    for name, terms in (
        ("cumulative_sum", [huge, -huge, -huge, huge]),
        ("cumulative_prod", [huge / 4, 4 / huge]),
    ):
        x, running = np.resize(np.array(terms, dtype), length), getattr(tk, name)
        expected = getattr(np, name)(x)
        np.testing.assert_array_equal(running(x), expected)
        np.testing.assert_array_equal(tk.jit(lambda x, running=running: running(x)[-2])(x), expected[-2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("length", [4, 1024, 300_000])
def test_a_product_leaves_the_range_only_if_its_value_does(dtype, length):
    info = np.finfo(dtype)
    x = np.resize(np.array([2.0 ** (info.maxexp - 1), 2.0 ** (1 - info.maxexp)], dtype), (3, length))
    x[1, -1], x[2, 0] = info.smallest_subnormal, 0
    for rows, axis in (x, 1), (x.T.copy(), 0):
        np.testing.assert_array_equal(tk.prod(rows, axis=axis), x.prod(axis=1))
    if dtype is not np.complex64:
        assert [tk.prod(x[0, start::2]).item() for start in (0, 1)] == [np.inf, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [3, 200, 5000])
def test_a_huge_term_changes_no_earlier_running_sum(dtype, length):
    info = np.finfo(dtype)
    x = np.full((3, length), 3 * info.smallest_subnormal, dtype)
    x[:, -1] = np.inf, info.max, -(info.max**0.9)
    for rows, axis in (x, 1), (x.T.copy(), 0):
        np.testing.assert_array_equal(tk.cumsum(rows, axis), rows.cumsum(axis))


@pytest.mark.parametrize("octaves", [-120, 0, 64, 87, 120])
def test_terms_that_have_cancelled_swallow_none_after_them(octaves):
    x = np.full(5000, 2.0 ** (octaves - 29), np.float32)
    x[:64] = 0
    x[:3] = np.ldexp([1.5, -0.75, -0.75], octaves)
    np.testing.assert_array_equal(tk.cumsum(x)[64:], x.cumsum()[64:])


@pytest.mark.parametrize("length", [5, 300, 9000])
@pytest.mark.parametrize("scale", [2.0**-149, 1, 2.0**113])
def test_the_gradient_of_a_running_sum_has_the_whole_range(length, scale):
    x, weights = np.linspace(-2, 2, length, dtype=np.float32), np.full(length, scale, np.float32)
    gradient = tk.grad(lambda x, weights: tk.sum(tk.cumsum(x) * weights))
    np.testing.assert_array_equal(gradient(x, weights), weights.cumsum()[::-1])


def test_running_sums_and_softmax():
    x = sample((3, 150, 2))
    check(lambda xp, x: xp.cumulative_sum(x, axis=1, include_initial=True), x, ulps=128)
    check(lambda xp, x: xp.cumulative_prod(x, axis=-1) + x.cumsum()[-1], sample((4, 3), "int8"))
    shifted = np.exp(x - x.max(1, keepdims=True))
    expected = shifted / shifted.sum(1, keepdims=True)
    check(lambda xp, x: xp.softmax(x, axis=1), x, reference=expected)
    check(lambda xp, x: xp.log_softmax(x, axis=1), x, reference=np.log(expected))


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.concat([x, x[:, :1] > 0, x[:, :0]], axis=-2),
        lambda xp, x: xp.concat([x, x[0]], axis=None),
        lambda xp, x: xp.stack(xp.split(x, 2, axis=1), axis=-1),
        lambda xp, x: xp.concat(xp.split(x, [1, -1, 9], axis=2)[::-1], axis=2),
        lambda xp, x: xp.stack(list(x)[::-1]) + xp.unstack(x, axis=1)[3][:, None],
        lambda xp, x: xp.reshape(x, (-1, 6)).T + x.reshape(6, 10) + x.flatten()[7],
        lambda xp, x: xp.permute_dims(x, (2, 0, 1)).mT + xp.moveaxis(x, 0, -1).swapaxes(0, 1),
        lambda xp, x: xp.squeeze(xp.expand_dims(x, axis=(0, -1)), axis=0) + x[:1].squeeze()[..., None],
        lambda xp, x: xp.broadcast_to(x[:, :1], (2, 3, 4, 5)) + xp.flip(x, axis=(0, 2)),
        lambda xp, x: x[-1, ::-2, None, 1:100:3] + x[..., -9:2][0, 3:1:-1, None],
        lambda xp, x: x[:, -9::-1],
        lambda xp, x: xp.take(x, [], axis=1),
        lambda xp, x: xp.take(x, np.array([[-1, 0], [2, 2]]), axis=1) + xp.take(x, 17),
        lambda xp, x: xp.take_along_axis(x, xp.argmax(x[:1], axis=2, keepdims=True), axis=2),
        lambda xp, x: xp.where(x > 0, x, 0) + xp.clip(x, -0.5, x[0]) + xp.clip(x, max=0),
        lambda xp, x: xp.logical_xor(xp.logical_not(xp.round(x)), xp.logical_and(x, x < 1)),
        lambda xp, x: xp.astype(x * 5, "int16") + xp.ones_like(x, dtype="int8"),
        lambda xp, x: x @ x.mT + x[0, :, 0] @ x[:1, :, :4] @ x[0, 0, :4],
        lambda xp, x: (x > 1) @ (x.mT > 1),
        lambda xp, x: xp.einsum("bij,bkj->bik", x, x[:1]) + xp.einsum("ii", x[0, :, :4]),
    ],
)
def test_shapes_and_products(function):
    check(function, sample((3, 4, 5)), ulps=32)


def test_layers_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    x, w, b = sample((2, 4, 9, 10)), sample((6, 4, 3, 2), seed=1), sample(6, seed=2)
    for function in [
        lambda f, x, w, b: f.conv2d(x, w, b, stride=2, padding=(1, 0), dilation=(1, 2)),
        lambda f, x, w, b: f.conv2d(x[0], w[:, :2], padding="same", groups=2),
        lambda f, x, w, b: f.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda f, x, w, b: f.max_pool2d(x[0], 2),
        lambda f, x, w, b: f.avg_pool2d(x, (3, 2), padding=1, count_include_pad=False),
        lambda f, x, w, b: f.layer_norm(x, (9, 10), x[0, 0], x[0, 1], 1e-3) + f.layer_norm(x, [10]),
        lambda f, x, w, b: f.gelu(x) + f.gelu(x, approximate="tanh") + f.silu(x) + f.relu(x) + f.softplus(x),
    ]:
        expected = function(torch.nn.functional, *map(torch.from_numpy, (x, w, b))).numpy()
        check(function, x, w, b, reference=expected, ulps=64)
    assert_matches(tk.layer_norm(x, x[0, 0, 0], x[0, 0, 1]), tk.layer_norm(x, 10, x[0, 0, 0], x[0, 0, 1]))
    assert_matches(torch.from_numpy(x) - tk.tensor(x[0]), x - x[0])


def test_operators_in_place_write_through():
    array = np.arange(6, dtype="float32").reshape(2, 3)
    view = t = tk.from_numpy(array)
    t += np.float64(1)
    t[1] *= t[0, ::-1]
    assert t is view
    assert array.tolist() == [[1, 2, 3], [12, 10, 6]]
    with pytest.raises(ValueError, match="shape"):
        t += tk.ones((2, 2, 3))
    with pytest.raises(TypeError, match="kind"):
        t *= 1j
    assert array.tolist() == [[1, 2, 3], [12, 10, 6]]


def test_the_parts_of_a_complex_tensor_are_views(device):
    z = tk.tensor([[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]], "complex64", device)
    z.real[0] = 0
    z.T[::-1].imag[0] *= -1
    assert z.tolist() == [[2j, -4j], [5 + 6j, 7 - 8j]]
    z.real.real[1, 1] = 9
    assert z[1, 1].item() == 9 - 8j
    with pytest.raises(ValueError, match="read-only"):
        z.real.imag[0] = 1


@pytest.mark.parametrize("wrap", [lambda function: function, tk.jit], ids=["eager", "jit"])
def test_astype_keeps_the_imaginary_part_in_view(wrap):
    z = tk.tensor([0, 1j, -0.0, 2, complex(0, np.nan)], "complex64")
    assert wrap(lambda x: x.astype("bool"))(z).tolist() == [False, True, False, True, True]
    assert wrap(lambda x: x.to("bool"))(z).tolist() == [False, False, False, True, False]
    assert wrap(lambda x: tk.astype(x, "complex128", device="cpu"))(z[:2]).tolist() == [0, 1j]
    for real in ("float32", "int8"):
        with pytest.raises(TypeError, match="imaginary part"):
            wrap(tk.astype)(z, real)
    assert wrap(lambda x: (x.astype(x.dtype, copy=False) is x, x.astype(x.dtype) is x))(z) == (True, False)


def test_astype_copies_and_moves_as_asked(device):
    x = tk.arange(3)
    assert not np.shares_memory(tk.astype(x, "int64").numpy(), x.numpy())
    moved = tk.astype(x, "int8", copy=False, device=device)
    assert (moved.device, moved.dtype, moved.tolist()) == (device, tk.int8, [0, 1, 2])
    assert moved.astype("int8", copy=False, device=device) is moved
    assert moved.astype("int16").device == device


def test_mixing_with_numpy():
    array, t = np.ones(3, "float32"), tk.tensor([1, 2, 3], "float32")
    assert_matches(array - t, np.array([0, -1, -2], "float32"))
    assert_matches(np.float32(2) * t, np.array([2, 4, 6], "float32"))
    alias = array
    array += t
    assert alias.tolist() == [2, 3, 4]
    assert type(np.exp(t)) is type(np.concatenate([t, t])) is np.ndarray
    assert type(np.sum(t)) is np.float32
    assert (t == None) is False  # noqa: E711


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (
            lambda x: x + x.T,
            ValueError,
            r"^add: the shapes do not broadcast: x1 is f32\[2, 3\], x2 is f32\[3, 2\]$",
        ),
        (
            lambda x: x @ x,
            ValueError,
            r"^matmul: inner dimensions differ: x1 is f32\[2, 3\], x2 is f32\[2, 3\]$",
        ),
        (lambda x: x.sum(2), ValueError, r"^sum: axis 2 is out of range.*x is f32\[2, 3\]$"),
        (lambda x: x & x, TypeError, r"^bitwise_and: .*float32"),
        (lambda x: tk.concat([x, x.T]), ValueError, r"^concat: the parts differ.*f32\[3, 2\]"),
        (lambda x: tk.split(x, 2, axis=1), ValueError, r"^split: axis 1 does not split into 2"),
        (lambda x: tk.reshape(x, (4, -1)), ValueError, r"^reshape: "),
        (lambda x: tk.take(x, [0, 5], axis=1), IndexError, r"index 5 is out of range"),
        (lambda x: x[2], IndexError, r"index 2 is out of range"),
        (lambda x: tk.layer_norm(x, 2), ValueError, r"^layer_norm: normalized_shape is \[2\]"),
        (lambda x: tk.conv2d(x, x), ValueError, r"^conv2d: input must be"),
        (lambda x: tk.add(x, "1"), TypeError, r"^add: expected a tensor.*str"),
        (lambda x: tk.add(x, None), TypeError, r"^add: x2 is missing"),
    ],
)
def test_errors_name_the_function(function, kind, message):
    for run in (function, tk.jit(function)):
        with pytest.raises(kind, match=message) as caught:
            run(tk.zeros((2, 3), "float32"))
        assert isinstance(caught.value, tk.Error)


def test_a_new_shape_compiles_nothing():
    script = """
        import sys, numpy as np, tensorkiln as tk
        def work(n, m, k, scale):
            x, y = np.ones((n, m), "float32"), tk.ones((m, k), "float32")
            z = tk.exp(x) * scale + x[:, :1] - x[:1]
            tk.softmax(z @ y), z.sum(0), z.mean(1), tk.layer_norm(z, m), tk.where(z > 1, z, 0)
            tk.concat([z] * k), tk.take(y, [0] * k, axis=0), tk.op("Relu", z)
            tk.max_pool2d(tk.conv2d(tk.ones((n, m, 7, k + 4)), tk.ones((k, m, k, k)), padding=1), 2)
            ids, v = tk.argsort(y[0]), tk.linspace(0, scale, m + n)
            tk.sort(z, axis=k % 2), tk.searchsorted(v, z), tk.isin(z, y), tk.unique_all(z)
            z[z > 1], y[:, ids], tk.nonzero(z), tk.repeat(y, ids, axis=1), tk.tril(z, k), tk.eye(n, m, k)
            tk.fft.irfft(tk.fft.rfft(z, k), m), tk.fft.fftfreq(m, scale), tk.roll(z, k), tk.tile(z, (k, n))
            tk.vecdot(z, z[:1]), tk.tensordot(z, y, 1), tk.diff(z, k), tk.nextafter(z, scale)
            tk.unique_counts(z)
        work(4, 5, 3, 0.5)
        print("warm", file=sys.stderr, flush=True)
        for sizes in [(1, 1, 1, 2.0), (0, 3, 2, 3), (33, 17, 5, -1.0), (2, 1, 4, 0.0)]:
            work(*sizes)
        tk.ones((2, 1, 4, 1, 3), "float32") + tk.ones((5, 1, 2, 1), "float32")
    """
    environment = os.environ | {"TENSORKILN_DUMP": "loops"}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    before, after = done.stderr.split("warm\n")
    assert before
    assert not after


def test_many_threads():
    def work(seed):
        x = sample((seed % 5 + 1, 9), DTYPES[1 + seed % 4], seed)
        assert_matches(tk.square(x).sum(0), np.square(x).sum(0))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(100)))
