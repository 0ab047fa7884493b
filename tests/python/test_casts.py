"""Casts against NumPy and ml_dtypes where those define the answer, and against exact arithmetic elsewhere."""

import bisect
import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from tensor_support import DTYPES, INTEGERS, NARROW

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
WIDE_INTEGERS = ["int32", "int64", "uint32", "uint64"]


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


@cache
def ladder(dtype):
    """The values of a narrow type from zero up, in the order of their codes, and then the one it lacks."""
    values = every_value(dtype).astype("float64")
    finite = values[: np.argmin(np.isfinite(values))]
    return np.append(finite, 2 * finite[-1] - finite[-2])


def boundaries(dtype):
    """Every value of a narrow type, and every point halfway between two."""
    steps = ladder(dtype)
    return np.concatenate([steps, (steps[1:] + steps[:-1]) / 2])


def with_neighbours(values):
    around = np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])
    return np.concatenate([around, -around])


def integers_near(values, dtype):
    info = np.iinfo(dtype)
    near = {sign * int(value) + step for value in values for sign in (1, -1) for step in (-1, 0, 1)}
    return np.array(sorted(n for n in near if info.min <= n <= info.max), dtype)


@cache
def inputs(dtype):
    if dtype == "bool":
        return np.array([False, True] * 40)
    if np.dtype(dtype).itemsize <= 2:
        return every_value(dtype)
    random = np.random.default_rng(0)
    noise = np.frombuffer(random.bytes(16_000), dtype)
    powers = 2.0 ** np.arange(65)
    if dtype in INTEGERS:
        ties = [2**e + k * 2 ** (e - bits) for bits in (24, 53) for e in range(bits, 64) for k in (1, 3)]
        return np.concatenate([noise, integers_near([*powers, *ties, *boundaries("float16")[::7]], dtype)])
    if dtype.startswith("complex"):
        real = inputs("float32" if dtype == "complex64" else "float64")[::23]
        return np.stack([real, random.permutation(real)], axis=1).view(dtype).ravel()
    singles = np.abs(np.frombuffer(random.bytes(16_000), "float32"))
    single_ties = (singles.astype("float64") + np.nextafter(singles, np.inf)) / 2
    extremes = [np.inf, np.nan, 2.0**-150, 2.0**-149, 2.0**128 - 2.0**103, 1e300]
    edges = np.concatenate([*map(boundaries, NARROW), powers, powers - 1, single_ties, extremes])
    return np.concatenate([noise, with_neighbours(edges.astype(dtype))])


def saturated(values, dtype):
    info = np.iinfo(dtype)
    whole = np.trunc(np.nan_to_num(values.astype("float64"), posinf=1e30, neginf=-1e30))
    result = np.where((whole > info.min) & (whole < info.max + 1.0), whole, 0).astype(dtype)
    result[whole <= info.min] = info.min
    result[whole >= info.max + 1.0] = info.max
    return result


def rounded_exactly(values, dtype):
    """Python compares an int with a float exactly, and each halfway point is exact as a float."""
    steps = ladder(dtype)
    halfway = ((steps[1:] + steps[:-1]) / 2).tolist()
    size = np.dtype(dtype).itemsize
    codes = []
    for value in values.tolist():
        code = bisect.bisect_left(halfway, abs(value))
        if code < len(halfway) and halfway[code] == abs(value):
            code += code % 2
        codes.append(code | (math.copysign(1, value) < 0) << (8 * size - 1))
    result = np.array(codes, f"u{size}").view(dtype)
    result[values != values] = np.nan
    return result


def expected(values, target):
    if values.dtype.kind == "c" and not target.startswith("complex"):
        values = values.real
    source = values.dtype.name
    if target in INTEGERS and "float" in source:
        return saturated(values, target)
    if target in NARROW[1:] and source in ["float64", *WIDE_INTEGERS]:
        return rounded_exactly(values, target)
    if source in NARROW and target in NARROW:
        values = values.astype("float32")  # Exact. ml_dtypes does not offer every pair.
    return values.astype(target)


def bits(array):
    """With every NaN made the same."""
    if array.dtype.kind == "c":
        array = array.view(array.real.dtype)
    return np.where(array != array, 1, 0), np.where(array != array, 0, array.view(f"u{array.itemsize}"))


def check(values, target):
    actual, wanted = tk.from_numpy(values).to(target).numpy(), expected(values, target)
    assert actual.dtype == wanted.dtype
    np.testing.assert_array_equal(bits(actual), bits(wanted), err_msg=f"{values.dtype} to {target}")


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_gives_the_oracles_bits(source):
    for target in DTYPES:
        check(inputs(source), target)


def assert_same_bits(tensor, wanted):
    actual, wanted = (t.to("cpu").contiguous().numpy().view("u1") for t in (tensor, wanted))
    np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_to_and_from_a_device_give_the_cpus_bits(accelerator, source):
    values = tk.from_numpy(inputs(source)[:: len(inputs(source)) // 300 + 1])
    for target in DTYPES:
        assert_same_bits(values.to(accelerator, target), values.to(target))
        assert_same_bits(values.to(accelerator)[::-1].to("cpu", target), values[::-1].to(target))


@pytest.mark.parametrize("source", DTYPES)
def test_casts_on_a_device_give_the_cpus_bits(accelerator, source):
    """OpenCL is slow to compile, so there each dtype is the source of two kernels, and the target of two."""
    position = DTYPES.index(source)
    some = [DTYPES[(position + step) % len(DTYPES)] for step in (4, 15)]
    values = tk.from_numpy(np.resize(inputs(source), max(len(inputs(source)), 20_000)))
    for target in some if accelerator.type == "opencl" else DTYPES:
        wanted = values.to(target)
        assert_same_bits(values.to(accelerator).to(target), wanted)
        assert_same_bits(values[::-1].to(accelerator, target)[::-1], wanted)
        assert_same_bits(values.to(accelerator)[1::3].to("cpu", target), wanted[1::3])


@pytest.mark.parametrize("source", WIDE_INTEGERS)
@pytest.mark.parametrize("target", NARROW)
def test_wide_integers_round_once(source, target):
    points = boundaries(target)
    check(integers_near(points[points < 2.0**65], source), target)


def test_the_exact_oracle_differs_from_rounding_twice():
    value = 2**40 + 2**32 + 1
    nearest = int(rounded_exactly(np.array([value]), "bfloat16")[0])
    twice = int(ml_dtypes.bfloat16(np.float32(value)))
    assert abs(Fraction(nearest - value)) < abs(Fraction(twice - value))


def test_the_rules_that_are_not_numpys():
    assert tk.tensor([1j, 1 + 0j]).to("bool").tolist() == [False, True]
    assert (tk.tensor([1j, 0j]) != 0).tolist() == [True, False]
    assert tk.tensor([np.nan, 1e9, -1e9, -1.9]).to("int8").tolist() == [0, 127, -128, -1]


def test_any_nonzero_byte_is_true(device):
    flags = tk.from_numpy(np.array([0, 2, 255] * 20, "u1").view("bool")).to(device)
    assert flags.to("float16").tolist() == flags.to("int64").tolist() == [0, 1, 1] * 20


def test_a_large_image_converts_to_planes_and_back(device):
    image = np.random.default_rng(0).integers(0, 256, (1501, 1503, 3), "uint8")
    planes = tk.from_numpy(image).permute(2, 0, 1).to(device, "float32")
    assert planes.is_contiguous()
    assert np.array_equal(planes.to("cpu"), image.transpose(2, 0, 1))
    assert np.array_equal(planes.permute(1, 2, 0).to("cpu", "uint8"), image)
