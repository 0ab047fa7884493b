"""In a float16 or bfloat16 model, values between operators stay in float32."""

import ml_dtypes
import numpy as np
import pytest
from onnx_text import assert_same, model, noise, run
from reports import steps, stored, weight_bytes

import tensorkiln as tk

f16 = np.float16
both_halves = pytest.mark.parametrize(("name", "half"), [("float16", f16), ("bfloat16", ml_dtypes.bfloat16)])


@pytest.mark.parametrize("disable", [None, ["all"]])
def test_a_written_out_norm_survives_a_square_beyond_the_range(disable):
    text = """g (float16[n, 48] x) => (y) {
        squares = Mul(x, x)  mean = ReduceMean(squares, last)  root = Sqrt(mean)  y = Div(x, root) }"""
    x = noise(3, 48).astype(f16)
    x[1, 5] = 3000
    [y] = run(tk.compile(model(text, last=[-1]), disable=disable), x=x)
    wide = x.astype(np.float64)
    assert y.dtype == f16
    np.testing.assert_allclose(y, wide / np.sqrt((wide**2).mean(1, keepdims=True)), rtol=1e-3, atol=1e-7)


@both_halves
def test_a_small_term_is_not_lost_on_the_way(name, half):
    text = f"g ({name}[2] x) => (y) {{ s = Add(x, big)  r = Reshape(s, shape)  y = Sub(r, big) }}"
    x = np.array([0.25, -0.5], half)
    assert_same(run(model(text, big=half(4096), shape=[1, 2]), x=x)[0], x[None])


@pytest.mark.parametrize(
    "between",
    [
        "b = Identity(a)",
        "b = Concat<axis = 0>(a)",
        "b = Gather(a, both)",
        "b, places = TopK<largest = 0>(a, two)",
        "b = ScatterElements(x, both, a)",
        "c = Greater(a, x)  b = Where(c, a, x)",
        "c = Cast<to = 1>(a)  r = Sqrt(c)  h = Cast<to = 10>(r)  b = Mul(h, h)",
    ],
)
def test_other_operators_pass_the_value_on(between):
    text = f"g (float16[2] x) => (y) {{ a = Mul(x, x)  {between}  y = Sqrt(b) }}"
    assert_same(run(model(text, both=[0, 1], two=[2]), x=f16([300, 400]))[0], f16([300, 400]))


def test_a_remainder_takes_its_divisor_unrounded():
    text = "g (float16[1] x) => (y) { root = Sqrt(x)  y = Mod<fmod = 1>(four, root) }"
    assert_same(run(model(text, four=f16(4)), x=f16([3]))[0], f16([4 % 3**0.5]))


def test_arithmetic_on_constants_is_not_rounded_either():
    text = "g (float16[1] x) => (y) { square = Mul(c, c)  y = Div(square, x) }"
    assert_same(run(model(text, c=f16(300)), x=f16([300]))[0], f16([300]))


@pytest.mark.parametrize(
    "cast", ["Cast<to = 10>(a)", "CastLike(a, x)", "CastLike(wide, a)", "BitCast<to = 10>(bits)"]
)
def test_an_explicit_cast_rounds(cast):
    text = f"""g (float16[2] x) => (y) {{
        a = Mul(x, x)  wide = Cast<to = 1>(a)  bits = BitCast<to = 4>(a)  b = {cast}  y = Sqrt(b) }}"""
    assert_same(run(model(text, opset=26), x=f16([3, 400]))[0], f16([3, np.inf]))


def test_an_output_is_rounded_but_not_for_the_operators_that_read_it():
    text = "g (float16[2] x) => (square, root) { square = Mul(x, x)  root = Sqrt(square) }"
    square, root = run(model(text), x=f16([3, 400]))
    assert_same(square, f16([9, np.inf]))
    assert_same(root, f16([3, 400]))


def test_a_body_reads_the_values_around_it_unrounded():
    text = """g (bool c, float16[1] x) => (y) { a = Mul(x, x)  y = If(c) <
        then_branch = t () => (float16[1] r) { r = Sqrt(a) },
        else_branch = e () => (float16[1] q) { b = Mul(a, x)  q = Div(b, a) }> }"""
    program = tk.compile(model(text))
    for condition in True, False:
        assert_same(run(program, c=condition, x=f16([400]))[0], f16([400]))


def test_types_are_still_those_of_the_model():
    text = """g (float16[2, 4] x) => (y, mean) {
        a = Add(x, x)  y, mean = LayerNormalization(a, gain) }"""
    y, mean = run(model(text, gain=np.ones(4, f16)), x=noise(2, 4).astype(f16))
    assert (y.dtype, mean.dtype) == (f16, np.float32)
    with pytest.raises(TypeError, match="same dtype"):
        tk.compile(model("g (float16[2] x, float[2] z) => (y) { a = Add(x, x)  y = Add(a, z) }"))


def test_a_uniform_draw_stays_below_its_limit():
    text = "g (float16[20000] x) => (y) { y = RandomUniformLike<seed = 1.0>(x) }"
    assert run(model(text), x=np.zeros(20000, f16))[0].max() < 1


def test_array_functions_round_each_result():
    x = f16([3, 400])
    for root in tk.sqrt(tk.multiply(x, x)), tk.jit(lambda v: tk.sqrt(v * v))(x):
        assert_same(root.numpy(), f16([3, np.inf]))


@both_halves
@pytest.mark.parametrize(
    ("shape", "weights", "nodes"),
    [
        ("n, 256", (256, 128), "y = MatMul(a, w)"),
        ("n, 256", (128, 256), "t = Transpose(w)  y = MatMul(a, t)"),
        ("n, 256", (128, 256), "y = Gemm<transB = 1>(a, w)"),
        ("n, 256", (128, 128), "t = Concat<axis = 0>(w, w)  y = MatMul(a, t)"),
        ("256, n", (128, 256), "y = MatMul(w, a)"),
        ("128, 256", (128, 256), "y = Add(a, w)"),
        ("1, 64, 12, 12", (64, 64, 3, 3), "y = Conv<pads = [1, 1, 1, 1]>(a, w)"),
        ("1, 64, 12, 12", (64, 64, 4, 4), "y = ConvTranspose<strides = [2, 2]>(a, w)"),
        ("n", (512, 64), "i = Cast<to = 7>(a)  y = Gather(w, i)"),
    ],
)
def test_weights_stay_narrow(name, half, shape, weights, nodes):
    def held(name, dtype):
        text = f"g ({name}[{shape}] x) => (y) {{ a = Abs(x)  {nodes} }}"
        return weight_bytes(tk.compile(model(text, w=noise(*weights).astype(dtype)), disable=["winograd"]))

    assert held(name, half) <= 0.55 * held("float", np.float32)


def test_a_padded_input_is_widened_as_the_convolution_packs_it():
    text = "g (float16[1, 32, 9, 9] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    x, w = noise(1, 32, 9, 9).astype(f16), noise(64, 32, 3, 3, seed=1).astype(f16)
    program = tk.compile(model(text, w=w))
    assert ("x.packed", "float32") in [(tensor["name"], tensor["dtype"]) for tensor in stored(program)]
    np.testing.assert_allclose(run(program, x=x)[0], tk.conv2d(x, w, padding=1), rtol=1e-3, atol=1e-3)


def test_a_cache_still_grows_in_place_and_is_read_there():
    text = """g (float16[n, 64] past, float16[1, 64] x) => (present, y) {
        new = Tanh(x)  present = Concat<axis = 0>(past, new)  y = ReduceSum(present, first) }"""
    program, cache = tk.compile(model(text, first=[0])), np.zeros((4, 64), f16)
    assert len(steps(program, "update")) == 1
    assert {tuple(tensor["shape"]) for tensor in stored(program)} <= {(64,), (1, 64)}
    for n in range(3):
        feed = {"past": cache[:n], "x": noise(1, 64, seed=n).astype(f16)}
        y = program.run(feed, out={"present": cache[: n + 1]})["y"].numpy()
    assert_same(y, cache.sum(0, np.float32, keepdims=True).astype(f16))
