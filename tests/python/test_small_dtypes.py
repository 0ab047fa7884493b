"""The dtypes of ml_dtypes that have no C++ type, in tensors and in ONNX models."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_text import model, run
from onnxruntime_oracle import one_node
from tensor_support import DTYPES, INTEGERS, assert_same, raises

import tensorkiln as tk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
SMALL_INTEGERS = ["int4", "uint4", "int2", "uint2"]
FINITE = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
SMALL_FLOATS = [*FINITE, "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
SMALL = SMALL_INTEGERS + SMALL_FLOATS


def every_byte(dtype):
    return np.arange(256, dtype="uint8").view(dtype)


def every_value(dtype):
    bits = (ml_dtypes.iinfo if dtype in SMALL_INTEGERS else ml_dtypes.finfo)(dtype).bits
    return every_byte(dtype)[: 2**bits]


def singles():
    """Every bfloat16, among which are all the values and ties of the small types, and their neighbours."""
    steps = np.arange(2**16, dtype="uint32") << 16
    return np.concatenate([steps - 1, steps, steps + 1]).view("float32")


def expected(values, target):
    """`values` must be exact in float32, unless both types are integers."""
    if "int" in target and "int" in values.dtype.name:
        return values.astype("int64").astype(target)
    wide = values.astype("float32")
    if "int" not in target:
        return wide.astype(target)
    info = ml_dtypes.iinfo(target)
    whole = np.trunc(np.nan_to_num(wide.astype("float64"), posinf=1e40, neginf=-1e40))
    clamped = [min(max(int(x), int(info.min)), int(info.max)) for x in whole]
    return np.array(clamped, "int8" if target in SMALL else target).astype(target)


def assert_same_bits(actual, wanted):
    assert actual.dtype == wanted.dtype
    same = (actual.view("uint8") == wanted.view("uint8")).reshape(len(actual), -1).all(axis=1)
    assert (same | (actual != actual) & (wanted != wanted)).all(), (actual[~same], wanted[~same])


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def apply(operator, x, opset=25, **attributes):
    source, feed = one_node(operator, [x], domain="", version=opset, **attributes)
    return run(source, **feed)[0]


@pytest.mark.parametrize("dtype", SMALL)
def test_memory_is_shared_with_numpy(dtype):
    array = every_value(dtype).copy()
    tensor = tk.from_numpy(array)
    assert tensor.dtype is getattr(tk, dtype)
    assert np.shares_memory(tensor.numpy(), array)
    assert_same(tensor[::-1], array[::-1])
    tensor[0] = 1
    assert array[0] == tensor[0].item() == 1
    np.testing.assert_array_equal(tensor.tolist(), array.astype("float64"))


def test_printing():
    assert repr(tk.tensor([-8, 7], "int4")) == "tensor([-8,  7], dtype=int4)"
    assert repr(tk.tensor([0.5, -6], "float4_e2m1fn")) == "tensor([ 0.5, -6.0], dtype=float4_e2m1fn)"


@pytest.mark.parametrize(("value", "dtype"), [(8, "int4"), (-1, "uint2"), (7.0, "float4_e2m1fn")])
def test_a_number_that_does_not_fit_is_refused(value, dtype):
    with raises(OverflowError, f"does not fit in {dtype}"):
        tk.tensor([value], dtype)


@pytest.mark.parametrize("source", SMALL)
def test_every_byte_casts_to_every_dtype(source):
    values = every_byte(source)
    for target in [*DTYPES, *SMALL]:
        if target != source:
            assert_same_bits(tk.from_numpy(values).to(target).numpy(), expected(values, target))


@pytest.mark.parametrize("target", SMALL)
def test_every_dtype_casts_to_a_small_one(target):
    values = singles() if target in SMALL_FLOATS else singles()[::17]
    wanted = expected(values, target)
    for source in ["float32", "float64", "complex64", "complex128"]:
        assert_same_bits(tk.from_numpy(values.astype(source)).to(target).numpy(), wanted)
    for source in ["bool", *INTEGERS, "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]:
        values = np.arange(-300 if source[0] != "u" else 0, 300).astype(source)
        assert_same_bits(tk.from_numpy(values).to(target).numpy(), expected(values, target))


def test_a_wide_number_is_rounded_once():
    assert tk.tensor([2.5 + 1e-12, 2.5]).to("float4_e2m1fn").tolist() == [3, 2]
    assert tk.tensor([3 * 2**40 - 1, 3 * 2**40]).to("float8_e8m0fnu").tolist() == [2**41, 2**42]
    assert tk.tensor([1e-300]).to("float8_e8m0fnu").item() == 2.0**-127


@pytest.mark.parametrize("dtype", SMALL)
def test_dlpack_keeps_the_dtype_and_the_memory(dtype):
    tensor = tk.from_numpy(every_value(dtype))
    back = tk.from_dlpack(tensor)
    assert back.dtype is tensor.dtype
    assert np.shares_memory(back.numpy(), tensor.numpy())


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_dlpack_that_would_mean_packed_elements_is_refused(version):
    with raises(BufferError, "a byte for each element"):
        tk.zeros(3, "int4").__dlpack__(max_version=version)


@pytest.mark.parametrize("dtype", SMALL)
@pytest.mark.parametrize("raw", [True, False])
def test_initializers_are_unpacked(dtype, raw):
    values = np.resize(every_value(dtype)[:100][::-1], (3, 7))
    source = model("g () => (y) { y = Identity(w) }", opset=25)
    source.graph.initializer.append(
        numpy_helper.from_array(values, "w")
        if raw
        else helper.make_tensor("w", onnx_type(dtype), (3, 7), values)
    )
    wanted = numpy_helper.to_array(source.graph.initializer[0])
    assert_same(tk.compile(source)(), wanted)


def test_a_short_packed_initializer_is_refused():
    source = model("g () => (y) { y = Identity(w) }", opset=25, w=np.zeros(7, "int4"))
    source.graph.initializer[0].raw_data = bytes(3)
    with raises(ValueError, r"3 bytes of data, but i4\[7\] needs 4"):
        tk.compile(source)


@pytest.mark.parametrize("dtype", SMALL_FLOATS[:-1])
def test_generated_casts_give_the_bits_of_ml_dtypes(dtype):
    assert_same_bits(apply("Cast", singles(), to=onnx_type(dtype), saturate=0), singles().astype(dtype))
    assert_same_bits(apply("Cast", every_byte(dtype), to=1), every_byte(dtype).astype("float32"))


@pytest.mark.parametrize(("opset", "infinity"), [(23, np.nan), (24, 240)])
def test_saturation_of_infinity_follows_the_opset(opset, infinity):
    y = apply("Cast", np.float32([1e9, np.inf]), opset, to=onnx_type("float8_e4m3fnuz"))
    np.testing.assert_array_equal(y.astype("float32"), [240, infinity])


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_cast_to_an_exponent_rounds_as_told(mode):
    x = singles()[np.isfinite(singles())]
    y = apply("Cast", x, to=onnx_type("float8_e8m0fnu"), round_mode=mode)
    assert_same_bits(y, numpy_helper.to_float8e8m0(x, True, mode))


@pytest.mark.parametrize(("saturate", "codes"), [(1, [0, 0, 254, 254, 255]), (0, [255] * 5)])
def test_cast_to_an_exponent_outside_its_range(saturate, codes):
    x = np.array([0, 1e-50, 1e50, np.inf, np.nan])
    assert apply("Cast", x, to=onnx_type("float8_e8m0fnu"), saturate=saturate).view("uint8").tolist() == codes


def test_bitcast_needs_equal_widths():
    x = every_value("int4")
    assert_same_bits(apply("BitCast", x, 26, to=onnx_type("float4_e2m1fn")), x.view("float4_e2m1fn"))
    with raises(TypeError, "int4 has 4 bits, but uint8 has 8"):
        apply("BitCast", x, 26, to=onnx_type("uint8"))
