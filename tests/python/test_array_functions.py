"""What the array functions do beyond the standard's plain cases: sizes, dtypes, aliasing and errors."""

import array
import itertools

import ml_dtypes
import numpy as np
import pytest
from tensor_support import INTEGERS, NARROW, assert_same, raises, run_python

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_bits(dtype, count, rng):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64"])
def test_sorting_is_stable_at_every_length(dtype):
    rng = np.random.default_rng(0)
    for count in 33, 100, 5000, 70_000:
        wide = random_bits(dtype, count, rng)
        # Keys that agree in their high digits, many ties, and both zeros.
        close = np.where(rng.random(count) < 0.01, wide, (1 + rng.random(count) * 1e-9).astype(dtype))
        ties = rng.choice(np.array([0.0, -0.0, 1, 7]).astype(dtype), count)
        for x in wide, close, ties, np.sort(wide)[::-1]:
            up, down = np.argsort(x, kind="stable"), count - 1 - np.argsort(x[::-1], kind="stable")[::-1]
            for order, descending in (up, False), (down, True):
                assert_same(tk.argsort(x, descending=descending), order)
                got, is_number = tk.sort(x, descending=descending).numpy(), x[order] == x[order]
                assert_same(got[is_number], x[order][is_number])
                assert np.isnan(got[~is_number]).all()
            for side in "left", "right":
                assert_same(tk.searchsorted(x[up], wide, side), np.searchsorted(x[up], wide, side))


def test_each_sorted_row_has_its_own_values():
    rng = np.random.default_rng(0)
    rows, values = rng.normal(size=(3, 2, 9)), rng.normal(size=(3, 2, 21))
    expected = (rows[..., None, :] < values[..., None]).sum(-1)
    assert_same(tk.searchsorted(np.sort(rows), values), expected)
    assert_same(tk.searchsorted(rows, values, sorter=tk.argsort(rows)), expected)
    assert tk.searchsorted(np.uint8([1, 200]), 300).item() == 2


def test_isin_of_any_dtypes():
    assert tk.isin([np.nan, -0.0, 1.5, 2], [0, np.nan, 2]).tolist() == [False, True, False, True]
    assert tk.isin([[1j, 1, complex(np.nan, 1)]], [1j, complex(np.nan, 1)]).tolist() == [[True, False, False]]
    large = np.uint64([2**64 - 1, 2**62 + 1, 2**62])
    assert tk.isin(large, np.int64([-1, 2**62])).tolist() == [False, False, True]
    assert tk.isin(np.int8([44]), 300).tolist() == [False]
    assert tk.isin([1, 2], [], invert=True).tolist() == [True, True]


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64", "int64", "float32"])
@pytest.mark.parametrize("step", [1, 1 << 20])
def test_isin_of_near_and_far_values(dtype, step):
    rng = np.random.default_rng(0)
    values, members = ((rng.integers(-reach, reach, 500) * step).astype(dtype) for reach in (600, 300))
    assert_same(tk.isin(values, members), np.isin(values, members))


def test_threads_share_one_long_sort():
    x = np.random.default_rng(0).integers(-(1 << 16), 1 << 16, 300_001).astype("float32")
    assert_same(tk.argsort(x), np.argsort(x, kind="stable"))
    assert_same(tk.sort(x), np.sort(x))


@pytest.mark.parametrize(
    "length", [*range(1, 20), 49, 64, 106, 120, 1024, 2 * 1031, 2**16 + 2, 65537, 17 * 4099, 88200]
)
def test_transforms_of_any_length(length):
    rng = np.random.default_rng(length)
    # Four lines are transformed together, and the fifth alone.
    x = rng.normal(size=(5, length))
    z = x + 1j * rng.normal(size=x.shape)
    for name, signal in ("fft", z), ("ifft", x), ("rfft", x), ("ihfft", x), ("irfft", z), ("hfft", z):
        got = getattr(tk.fft, name)(signal, length, norm="ortho").numpy()
        np.testing.assert_allclose(
            got, getattr(np.fft, name)(signal, length, norm="ortho"), rtol=0, atol=2e-14
        )
        assert_same(getattr(tk.fft, name)(signal[1], length, norm="ortho"), got[1])


@pytest.mark.parametrize("length", [4097, 4099, 3 * 4099, 9 * 1031, 8192])
def test_transforms_of_one_long_line(length):
    x = np.random.default_rng(length).normal(size=length)
    for name in "fft", "rfft", "irfft":
        expected = getattr(np.fft, name)(x, length, norm="ortho")
        np.testing.assert_allclose(
            getattr(tk.fft, name)(x, length, norm="ortho"), expected, rtol=0, atol=2e-14
        )


def test_a_nan_stays_in_its_own_line():
    x = np.ones((4, 8), "float32")
    x[2, 3] = np.nan
    assert np.isnan(tk.fft.rfft(x).numpy()).any(axis=1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_nextafter_at_the_edges(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1, info.max, np.inf]
    x = np.array([sign * float(size) for size in sizes for sign in (1, -1)], dtype)
    got, expected = tk.nextafter(x[:, None], x).numpy(), np.nextafter(x[:, None], x)
    assert_same(got[x[:, None] != x], expected[x[:, None] != x])
    assert_same(got[x[:, None] == x], np.broadcast_to(x, got.shape)[x[:, None] == x])
    assert tk.isnan(tk.nextafter(x, np.nan)).all()


def test_the_limits_of_every_dtype():
    for dtype in (getattr(tk, name) for name in tk.__all__ if isinstance(getattr(tk, name), tk.DType)):
        if tk.isdtype(dtype, "integral"):
            ours, theirs = tk.iinfo(dtype), ml_dtypes.iinfo(dtype.dtype)
            assert ours[:3] == (theirs.bits, theirs.max, theirs.min)
        elif dtype != tk.bool:
            ours, theirs = tk.finfo(dtype), ml_dtypes.finfo(dtype.dtype)
            assert ours[:5] == tuple(float(getattr(theirs, field)) for field in ours._fields[:5]), dtype


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats(dtype):
    x = tk.tensor([[3, 1], [0, 1]], dtype)
    for got, expected in [
        (tk.sort(x), [[1, 3], [0, 1]]),
        (tk.unique_values(x), [0, 1, 3]),
        (tk.triu(x, 1), [[0, 1], [0, 0]]),
        (tk.eye(2, dtype=dtype), [[1, 0], [0, 1]]),
        (tk.linspace(0, 1, 3, dtype=dtype), [0, 0.5, 1]),
    ]:
        assert (got.dtype, got.tolist()) == (dtype, expected)
    assert (tk.fft.rfft(x).dtype, tk.fft.rfft(x).tolist()) == (tk.complex64, [[4, 2], [1, -1]])


def test_ranges_at_the_ends_of_their_dtypes():
    assert tk.arange(-(2**63), 2**63 - 1, 2**63 - 1).tolist() == [-(2**63), -1, 2**63 - 2]
    assert_same(tk.arange(2**64 - 3, 2**64 - 1), np.uint64([2**64 - 3, 2**64 - 2]))
    assert tk.arange(0, 1, np.inf).tolist() == [0]
    assert tk.linspace(-1.5e308, 1.5e308, 3).tolist() == [-1.5e308, 0, 1.5e308]
    assert tk.eye(2, k=2**63 - 1).sum() == tk.tril(tk.ones((2, 2)), -(2**63)).sum() == 0


def test_asarray_copies_only_as_asked():
    a, numbers = np.arange(3.0), array.array("i", [1, 2])
    t = tk.asarray(a, copy=False)
    assert tk.asarray(t) is tk.asarray(t, dtype=tk.float64, device="cpu", copy=False) is t
    assert np.shares_memory(t.numpy(), a)
    assert not np.shares_memory(tk.asarray(t, copy=True).numpy(), a)
    tk.asarray(numbers)[0] = 7
    assert numbers.tolist() == [7, 2]
    assert_same(tk.asarray([tk.ones(2, "int8"), tk.zeros(2, "int8")]), np.int8([[1, 1], [0, 0]]))
    assert_same(tk.asarray([tk.asarray(1.5), tk.asarray(2.0)]), np.array([1.5, 2]))
    for data, dtype in (
        (a, tk.float32),
        ([1.0], None),
        (1, None),
        (np.float32(1), None),
        (a.astype(">f8"), None),
    ):
        with raises(ValueError, "asarray"):
            tk.asarray(data, dtype=dtype, copy=False)
        tk.asarray(data, dtype=dtype)[...] = 0  # A copy is writable.


def test_copies_share_nothing_with_their_source():
    x = tk.ones((1, 1))
    copies = [tk.tile(x, (1,)), tk.repeat(x, 1), tk.roll(x, 0), tk.roll(x, (), ()), tk.diff(x, 0), tk.tril(x)]
    copies += [tk.sort(x), tk.meshgrid(x[0])[0], tk.reshape(x, 1, copy=True), tk.unique_values(x)]
    for copy in [*copies, tk.fft.fftshift(x), x[[0]], x[x > 0]]:
        copy[...] = 5
    assert x.item() == 1
    tk.reshape(x, (), copy=False)[...] = 2
    assert x.item() == 2


SIZED = {
    "zeros": lambda xp, x, n: xp.zeros((n, 2), dtype=xp.int8),
    "ones": lambda xp, x, n: xp.ones(n + 1),
    "empty": lambda xp, x, n: xp.isnan(xp.empty((2, n), dtype=xp.int32)),
    "full": lambda xp, x, n: xp.full((n,), n),
    "full_like": lambda xp, x, n: xp.full_like(x, n),
    "asarray": lambda xp, x, n: xp.asarray(n, dtype=xp.float32),
    "asarray of a list": lambda xp, x, n: xp.asarray([n, 2]),
    "arange": lambda xp, x, n: xp.arange(n),
    "arange down": lambda xp, x, n: xp.arange(2 * n, n, -2, dtype=xp.int16),
    "arange of floats": lambda xp, x, n: xp.arange(0.5, n, 0.75),
    "linspace": lambda xp, x, n: xp.linspace(1, n, n),
    "eye": lambda xp, x, n: xp.eye(n, 3, k=2 - n),
    "tril": lambda xp, x, n: xp.tril(xp.ones((4, 4)), k=n - 3),
    "tile": lambda xp, x, n: xp.tile(xp.arange(2), (n,)),
    "repeat": lambda xp, x, n: xp.repeat(x, n),
    "roll": lambda xp, x, n: xp.roll(xp.arange(3), -n),
    "slice": lambda xp, x, n: xp.arange(9)[n : 2 * n],
    "fft": lambda xp, x, n: xp.fft.rfft(xp.arange(3.0), n=n + 1),
    "fftfreq": lambda xp, x, n: xp.fft.fftfreq(n + 1),
    "broadcast_shapes": lambda xp, x, n: xp.zeros(xp.broadcast_shapes((n, 1), (2,))),
}


@pytest.mark.parametrize(("name", "is_data"), list(itertools.product(SIZED, [False, True])))
def test_a_symbolic_size_serves_as_a_number(name, is_data):
    def make(xp, x):
        return SIZED[name](xp, x, (x[x > 0] if is_data else x).shape[0])

    program = tk.jit(lambda x: make(tk, x)).compile(tk.TensorDesc(("n",), "int32"))
    for size in 0, 1, 2, 7:
        x = np.arange(size, dtype="int32") % 3
        got, expected = program(x).numpy(), make(np, x)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-14)


def test_symbolic_sizes_are_checked_in_each_run():
    for make, size, message in [
        (lambda n: tk.arange(n, dtype="int8"), 129, "do not fit in int8"),
        (lambda n: tk.zeros(n - 2), 1, "negative"),
        (lambda n: tk.tensordot(tk.ones((n, 2)), tk.ones((2, n))), 3, "sizes 3 and 2"),
    ]:
        program = tk.jit(lambda x, make=make: make(x.shape[0])).compile(tk.TensorDesc(("n",)))
        program(np.ones(2, "float32"))
        with raises(ValueError, message):
            program(np.ones(size, "float32"))


def test_a_saved_program_sorts_and_transforms(tmp_path):
    def work(xp, x):
        values, counts = xp.unique_counts(x[x > 0])
        return xp.fft.rfft(xp.repeat(values, counts))[xp.searchsorted(xp.sort(x), xp.argsort(x)[:1])]

    tk.jit(lambda x: work(tk, x)).compile(tk.TensorDesc(("n",), "float64")).save(tmp_path / "work.kiln")
    x = np.array([3.0, -1, 2, 3, 5])
    np.testing.assert_allclose(tk.load(tmp_path / "work.kiln")(x).numpy(), work(np, x))


def test_results_stay_on_the_device(device):
    x = np.float32([[3, 1, 3], [0, 2, 1]])
    for make in [
        lambda xp, x: xp.sort(x),
        lambda xp, x: xp.unique_inverse(x).inverse_indices,
        lambda xp, x: xp.nonzero(x)[1],
        lambda xp, x: xp.isin(x, x[1]),
        lambda xp, x: xp.repeat(xp.roll(xp.tril(x), 1), [2, 1], axis=0),
        lambda xp, x: xp.fft.rfft(x, axis=0),
        lambda xp, x: xp.eye(2, dtype=xp.float32, device=x.device) @ xp.diff(x, prepend=xp.ones_like(x)),
    ]:
        result = make(tk, tk.asarray(x).to_device(device))
        assert (result.device, result.tolist()) == (device, make(np, x).tolist())


X = np.ones((2, 3), "float32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.sort(X, axis=2), ValueError, r"sort: axis 2 .*x is f32\[2, 3\]"),
        (lambda: tk.argsort(X * 1j), TypeError, r"argsort: complex numbers have no order.*c64\[2, 3\]"),
        (lambda: tk.nonzero(tk.ones(())), ValueError, "nonzero: x must have at least 1 axis"),
        (lambda: tk.searchsorted(X[0], 1, "up"), ValueError, "searchsorted: side is 'up'"),
        (lambda: tk.searchsorted(X, X.T), ValueError, r"searchsorted: each sorted row.*f32\[3, 2\]"),
        (lambda: tk.searchsorted(X[0], 1, sorter=[0, 1, 3]), IndexError, "searchsorted: .*index 3"),
        (lambda: tk.repeat(X, -1), ValueError, "repeat: the count -1 is negative"),
        (lambda: tk.repeat(X, [1, -1], axis=0), ValueError, "repeat: .*negative"),
        (lambda: tk.repeat(X, [1, 1], axis=1), ValueError, r"repeat: repeats does not broadcast to \[3\]"),
        (lambda: tk.repeat(X, 1.5), TypeError, "repeat: repeats must be of an integer type"),
        (lambda: tk.repeat(X, [2**63 - 1, 2**63 - 1], axis=0), MemoryError, "repeat"),
        (lambda: tk.tile(X, (2**40, 2**40)), OverflowError, "tile"),
        (lambda: tk.roll(X, (1, 2, 3), (0, 1)), ValueError, "roll: there are 3 shifts for 2 axes"),
        (lambda: tk.roll(X, None), TypeError, "roll: "),
        (lambda: tk.tril(X[0]), ValueError, r"tril: x must have at least 2 axes: x is f32\[3\]"),
        (lambda: tk.triu(X, 0.5), TypeError, "triu: k must be an integer"),
        (lambda: tk.diff(X, -1), ValueError, "diff: n is -1"),
        (lambda: tk.meshgrid(X), ValueError, "meshgrid: each array must have one axis"),
        (lambda: tk.broadcast_arrays(X, X.T), ValueError, r"broadcast_arrays: .*f32\[2, 3\].*f32\[3, 2\]"),
        (lambda: tk.broadcast_shapes((2,), (3,)), ValueError, r"\[3\] does not broadcast with \[2\]"),
        (lambda: tk.reshape(X.T, 6, copy=False), ValueError, "reshape: copy is false"),
        (lambda: tk.tensordot(X, X.T), ValueError, "tensordot: axes to contract have the sizes 2 and 3"),
        (lambda: tk.tensordot(X, X, 3), ValueError, "tensordot: axes is 3"),
        (lambda: tk.tensordot(X, X, None), TypeError, "tensordot: axes is missing"),
        (lambda: tk.vecdot(X, X[:, :1]), ValueError, r"vecdot: the vectors differ in length.*f32\[2, 1\]"),
        (lambda: tk.eye(-1), ValueError, "eye: n_rows is negative"),
        (lambda: tk.eye(2**40), (MemoryError, OverflowError), "eye"),
        (lambda: tk.linspace(0, 1, 2.5), TypeError, "linspace: num must be an integer"),
        (lambda: tk.linspace(0, 300, 2, dtype="int8"), OverflowError, "linspace: .*300"),
        (lambda: tk.arange(np.nan), ValueError, "arange: .*nan"),
        (lambda: tk.arange(X), TypeError, "arange: each argument must be one number"),
        (lambda: tk.zeros(None), TypeError, "zeros: .*NoneType"),
        (lambda: tk.fft.fft(X, n=0), ValueError, "fft: the length on axis 1 is 0"),
        (lambda: tk.fft.fft(X, n=2**40), ValueError, "fft: a length above"),
        (lambda: tk.fft.ifft(X, norm="none"), ValueError, "ifft: norm is 'none'"),
        (lambda: tk.fft.rfft(X * 1j), TypeError, "rfft: x must be real"),
        (lambda: tk.fft.fftn(X, s=(2,), axes=(0, 1)), ValueError, "fftn: there are 1 lengths for 2 axes"),
        (lambda: tk.fft.fftfreq(0), ValueError, "fftfreq: n must be at least 1"),
        (lambda: tk.finfo(tk.int8), ValueError, "finfo: int8 is not"),
        (lambda: tk.isdtype(tk.int8, "whole"), ValueError, "isdtype: kind is 'whole'"),
        (lambda: tk.ones(1).__array_namespace__(api_version="2019.12"), ValueError, "2019.12"),
    ],
)
def test_errors_name_the_function_and_the_values(call, error, message):
    with raises(error, message):
        call()


# Other libraries


def test_einops():
    from einops import array_api as einops

    def work(x):
        patches = einops.rearrange(x, "b (h p) w -> b h (w p)", p=2)
        pooled = einops.reduce(patches, "b h c -> b c", "max")
        packed, shapes = einops.pack([pooled, einops.repeat(pooled, "b c -> b c k", k=2)], "b *")
        return einops.unpack(packed, shapes, "b *")[1]

    x = np.random.default_rng(0).normal(size=(2, 4, 3))
    assert_same(work(tk.asarray(x)), work(x))
    assert_same(tk.jit(work)(x), work(x))


def test_scikit_learn():
    """In a process of its own, since SciPy reads the switch when it is imported."""
    script = """
import os
os.environ["SCIPY_ARRAY_API"] = "1"
import numpy as np, sklearn, tensorkiln as tk
from sklearn import metrics, preprocessing

rng = np.random.default_rng(0)
x, (a, b), (truth, guess) = rng.normal(3, 2, (40, 5)), rng.random((2, 40)), rng.integers(0, 3, (2, 40))
x[3, 1] = np.nan

def work(xp):
    data, u, v, y, p = map(xp.asarray, (x, a, b, truth, guess))
    scaler = preprocessing.StandardScaler().fit(data[:25]).partial_fit(data[25:], sample_weight=u[25:])
    scaled = scaler.transform(data)
    assert type(scaled) is type(scaler.mean_) is type(data)
    single = preprocessing.StandardScaler().fit_transform(xp.astype(data, xp.float32))
    assert single.dtype == xp.float32
    return [
        scaled, scaler.scale_, scaler.inverse_transform(scaled), single,
        preprocessing.MinMaxScaler().fit_transform(data), preprocessing.LabelEncoder().fit_transform(y * 7),
        metrics.accuracy_score(y, p, sample_weight=u), metrics.f1_score(y, p, average="macro"),
        metrics.precision_score(y, p, average=None), metrics.confusion_matrix(y, p),
        metrics.r2_score(u, v), metrics.mean_squared_error(u, v), metrics.mean_absolute_error(u, v),
        metrics.explained_variance_score(u, v), metrics.max_error(u, v), metrics.median_absolute_error(u, v),
        metrics.log_loss(y % 2, u), metrics.roc_curve(y % 2, u)[0],
        metrics.pairwise.cosine_similarity(data[4:]), metrics.pairwise.rbf_kernel(data[4:]),
    ]

expected = work(np)
with sklearn.config_context(array_api_dispatch=True):
    for got, wanted in zip(work(tk), expected, strict=True):
        np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-6, atol=1e-6)
print(len(expected))
"""
    assert run_python(script) == "20\n"


@pytest.mark.torch
def test_jit_takes_parameters_under_no_grad():
    import torch

    layer, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    function = tk.jit(lambda x, parameters: x @ parameters["weight"].T + layer.bias)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(
                torch.from_dlpack(function(x, dict(layer.named_parameters()))), layer(x)
            )
            layer.weight *= 2
    with raises(BufferError, "detach"):
        function(x, dict(layer.named_parameters()))
