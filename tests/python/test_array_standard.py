"""The array API standard: each function against array-api-strict, on seeded arguments."""

import inspect
import operator
import os
import zlib

import array_api_strict as strict
import numpy as np
import pytest
from array_api_cases import CASES, Draw, mapped

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXAMPLES = int(os.environ.get("TENSORKILN_ARRAY_API_EXAMPLES", "8"))
# array-api-strict's own, and the extension that Tensorkiln leaves out.
NOT_STANDARD = {name for name in strict.__all__ if "strict" in name.lower()} | {
    "Device",
    "__version__",
    "linalg",
}
STANDARD = sorted(set(strict.__all__) - NOT_STANDARD) + [f"fft.{name}" for name in strict.fft.__all__]
FUNCTIONS = [name for name in STANDARD if inspect.isfunction(operator.attrgetter(name)(strict))]
# They have no tensor to trace, or need its sizes.
UNTRACED = {"can_cast", "finfo", "iinfo", "result_type", "from_dlpack"}
SUMS = ("fft", "cumulative_sum", "sum", "mean", "matmul", "tensordot", "vecdot", "diff")
NEEDS_SIZES = {"unstack"}


def run(xp, name, arguments, array):
    args, kwargs = mapped(arguments, array, xp)
    return operator.attrgetter(name)(xp)(*args, **kwargs)


def name_of(dtype):
    return repr(dtype).rpartition(".")[2]


def assert_same_array(name, got, expected):
    assert isinstance(got, tk.Tensor)
    assert (got.shape, name_of(got.dtype)) == (expected.shape, name_of(expected.dtype))
    got, expected = got.numpy(), np.from_dlpack(expected)
    if name.startswith("empty"):
        return
    if expected.dtype.kind in "biu" or name in {"nextafter", "sort"}:
        np.testing.assert_array_equal(got, expected)
        return
    tolerance = 16 * np.finfo(expected.dtype).eps
    # A sum's error follows its terms, which the largest result stands for.
    is_sum = name.startswith(SUMS)
    scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 8) if is_sum else 1 / 16
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale)


def assert_agrees(name, got, expected):
    if isinstance(expected, tuple):
        assert isinstance(got, tuple)
        assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
        for ours, theirs in zip(got, expected, strict=True):
            assert_agrees(name, ours, theirs)
    elif hasattr(expected, "__array_namespace__"):
        assert_same_array(name, got, expected)
    elif name in ("finfo", "iinfo"):
        fields = ["bits", "min", "max"] + (["eps", "smallest_normal"] if name == "finfo" else [])
        ours, theirs = ([getattr(info, field) for field in fields] for info in (got, expected))
        assert (ours, list(map(type, ours))) == (theirs, list(map(type, theirs)))
        assert name_of(got.dtype) == name_of(expected.dtype)
    elif name == "result_type":
        assert name_of(got) == name_of(expected)
    elif name == "__array_namespace_info__":
        assert got.capabilities() == expected.capabilities()
        for ask in "default_dtypes", "dtypes":
            ours, theirs = (
                {key: name_of(t) for key, t in getattr(info, ask)().items()} for info in (got, expected)
            )
            assert ours == theirs
        for kind in "integral", ("bool", "complex floating"):
            assert set(got.dtypes(kind=kind, device="cpu")) == set(expected.dtypes(kind=kind))
        assert got.default_device() == got.devices()[0] == tk.ones(1).device
    else:
        assert (got, type(got)) == (expected, type(expected))


def expected_of(name, arguments):
    if name == "isin":
        # array-api-strict 2.6 ignores `invert`.
        found = run(strict, name, (arguments[0], {}), strict.asarray)
        return ~found if arguments[1]["invert"] else found
    expected = run(strict, name, arguments, strict.asarray)
    if name not in ("unique_values", "unique_inverse"):
        return expected
    # The standard leaves the order open, and only `unique_all` sorts stably.
    whole = run(strict, "unique_all", arguments, strict.asarray)
    return whole.values if name == "unique_values" else type(expected)(whole.values, whole.inverse_indices)


def draws(name, count, first=0):
    return [CASES[name](Draw([zlib.crc32(name.encode()), first + k])) for k in range(count)]


def test_every_name_of_the_standard_is_public():
    public = [*tk.__all__, *(f"fft.{name}" for name in tk.fft.__all__), *filter(lambda n: "__" in n, dir(tk))]
    assert set(STANDARD) - set(public) == set()
    assert tk.__array_api_version__ == strict.__array_api_version__
    np.testing.assert_equal([tk.e, tk.pi, tk.inf, tk.nan, tk.newaxis], [np.e, np.pi, np.inf, np.nan, None])


def test_every_function_has_a_property_test():
    assert set(CASES) == set(FUNCTIONS)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"from_dlpack", "result_type"}))
def test_the_signature_takes_the_standards_calls(name):
    ours, theirs = (inspect.signature(operator.attrgetter(name)(xp)).parameters for xp in (tk, strict))
    for position, p in enumerate(theirs.values()):
        own = list(ours.values())[position] if p.kind <= p.VAR_POSITIONAL else ours[p.name]
        assert (own.kind == p.VAR_POSITIONAL) == (p.kind == p.VAR_POSITIONAL)
        assert p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) or (
            own.name == p.name and own.kind > p.POSITIONAL_ONLY
        )
        assert p.default is p.empty or own.default == p.default or "Undef" in repr(p.default)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_array_api_strict(name):
    for arguments in draws(name, EXAMPLES):
        print(arguments)
        assert_agrees(name, run(tk, name, arguments, tk.from_numpy), expected_of(name, arguments))


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - UNTRACED))
def test_it_agrees_when_traced(name):
    """With known sizes, and then with a symbol for each."""
    for k, arguments in enumerate(draws(name, EXAMPLES // 4, first=1000)):
        print(arguments)
        arrays = []
        mapped(arguments, arrays.append, tk)
        results = []

        def traced(*inputs, arguments=arguments, results=results):
            remaining = iter(inputs)
            results.append(run(tk, name, arguments, lambda array: next(remaining)))
            return results[0]

        if k % 2 == 0 or name in NEEDS_SIZES or not arrays:
            got = tk.jit(traced)(*arrays)
        else:
            descs = [
                tk.TensorDesc([f"n{i}_{axis}" for axis in range(x.ndim)], x.dtype)
                for i, x in enumerate(arrays)
            ]
            got = tuple(
                tk.jit(traced)
                .compile(*descs)
                .run(dict(zip((f"arg{i}" for i in range(9)), arrays, strict=False)))
                .values()
            )
            kind = type(results[0])
            got = got[0] if not issubclass(kind, tuple) else kind(*got) if kind is not tuple else got
        assert_agrees(name, got, expected_of(name, arguments))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_repeated_call_reads_its_own_operands(name):
    """By its fourth time, a call on the same types takes a shortcut."""

    def shuffled(x):
        result = x.copy(order="K")
        result[...] = rng.permutation(x.ravel()).reshape(x.shape)
        return result

    rng = np.random.default_rng(0)
    for arguments in draws(name, EXAMPLES // 2):
        for _ in range(4):
            run(tk, name, arguments, tk.from_numpy)
        if name not in ("searchsorted", "repeat"):
            arguments = mapped(arguments, shuffled, None)
        assert_agrees(name, run(tk, name, arguments, tk.from_numpy), expected_of(name, arguments))
