"""Tensor expressions: shapes, dtypes, functions and errors."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkiln as tk
from tensorkiln import te

rng = np.random.default_rng(0)


def random(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def elementwise(function, *arrays):
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    y = te.compute(arrays[0].shape, lambda *i: function(*(x[i] for x in inputs)))
    return te.build(inputs, y)(*arrays).numpy()


def test_one_program_serves_every_size():
    n = te.var("n")
    a = te.placeholder((n, 64), name="a")
    k = te.reduce_axis((0, 64), name="k")
    s = te.compute((n,), lambda i: te.sum(a[i, k] * a[i][k] + a(i, k), axis=k), name="s")
    assert str(s) == "s: f32[n] = (i) -> sum((a[i, k] * a[i, k]) + a[i, k] for k < 64)"
    program = te.build([a], [s], threads=1)
    assert program.inputs["a"].shape == ("n", 64)
    for rows in (0, 1, 7):
        x = random(rows, 64)
        assert_allclose(program.run({"a": x})["s"].numpy(), (x * x + x).sum(1), rtol=1e-5)
    with pytest.raises(ValueError, match="'n'"):
        te.build(a, s, dims={"n": (1, 4)})(random(5, 64))


def test_shapes_are_formulas_of_sizes():
    n = te.var("n")
    edges = te.placeholder(n + 1, name="edges")
    twice = te.placeholder((2 * n,), name="twice")
    y = te.compute(n, lambda i: (edges[i + 1] - edges[i]) * twice[2 * i] / n)
    program = te.build([edges, twice], y)
    e, t = random(5), random(8)
    assert_allclose(program(e, t).numpy(), np.diff(e) * t[::2] / 4, rtol=1e-6)
    with pytest.raises(ValueError, match=r"axis 0 of input 'twice' does not have the size 2\*n"):
        program(e, random(7))


def test_names_are_made_distinct():
    a, b = te.placeholder(te.var("n")), te.placeholder(te.var("n"))
    outer = te.compute((a.shape[0], b.shape[0]), lambda i, j: a[i] * b[j])
    program = te.build([a, b], [outer, outer, a])
    assert {name: desc.shape for name, desc in program.inputs.items()} == {
        "placeholder": ("n",),
        "placeholder_1": ("n_1",),
    }
    assert list(program.outputs) == ["compute", "compute_1", "placeholder_2"]
    x, y = random(2), random(3)
    for got, expected in zip(program(x, y), [np.outer(x, y), np.outer(x, y), x], strict=True):
        assert_array_equal(got.numpy(), expected)
    with pytest.raises(ValueError, match=r"each te\.var is a different one"):
        te.build(a, te.compute(te.var("n"), lambda i: 1.0))


def test_several_outputs_and_constant_bodies():
    a = te.placeholder((3,))
    results = te.compute((3,), lambda i: (a[i] + 1, 2.5, 7, i, True), name="t")
    assert [t.name for t in results] == [f"t.v{i}" for i in range(5)]
    assert [t.dtype for t in results] == ["float32", "float32", "int32", "int64", "bool"]
    got = te.build(a, results)(np.zeros(3, np.float32))
    assert [t.tolist() for t in got] == [[1] * 3, [2.5] * 3, [7] * 3, [0, 1, 2], [True] * 3]
    assert te.build([], te.compute((), lambda: 3.0))().item() == 3


def test_constant_tensors_are_copied():
    table = np.arange(100, dtype=np.float32)
    w = te.const(table)
    table[:] = 0
    at = te.placeholder((2,), "int32")
    assert te.build(at, te.compute((2,), lambda i: w[at[i]] + w[i]))(np.int32([99, 5])).tolist() == [99, 6]


def test_large_constants_give_way_to_ports_and_are_saved(tmp_path):
    x, scale, shift = random(3, 64), random(64), np.arange(64, dtype=np.float32)
    w, b = te.const(scale), te.const(shift)
    a = te.placeholder((te.var("n"), 64), name=w.name)
    program = te.build(a, te.compute(a.shape, lambda i, j: a[i, j] * w[j] + b[j], name=f"{w.name}_1"))
    program.save(tmp_path / "affine.kiln")
    for each in (program, tk.load(tmp_path / "affine.kiln")):
        assert (list(each.inputs), list(each.outputs)) == ([w.name], [f"{w.name}_1"])
        assert_allclose(each(x).numpy(), x * scale + shift, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float16", 2.0, "float16"),
        ("float32", np.float64(2), "float32"),
        ("float64", 2, "float64"),
        ("uint8", 2, "uint8"),
        ("uint8", 300, "int32"),
        ("int32", 2**40, "int64"),
        ("int32", 0.5, "float32"),
        ("bool", 1, "int32"),
        ("float32", 1j, "complex64"),
        ("int64", "float16", "float16"),
        ("int8", "int32", "int32"),
        ("int32", "uint32", "uint32"),
        ("float16", "bfloat16", "float32"),
        ("float64", "complex64", "complex128"),
        ("int32", te.var(), "int32"),
        ("uint8", te.var(), "int32"),
        ("float16", te.var(), "float16"),
    ],
)
def test_promotion(left, right, result):
    a = te.placeholder((1,), left)[0]
    b = te.placeholder((1,), right)[0] if isinstance(right, str) else right
    assert (a * b).dtype == (b + a).dtype == te.if_then_else(a == a, a, b).dtype == result


def test_a_number_keeps_its_precision_beside_float64():
    assert elementwise(lambda x: x * 0.1, np.ones(1))[0] == 0.1


def test_math_functions():
    x = np.linspace(0.05, 0.95, 19, dtype=np.float32)
    special = {
        "sigmoid": lambda v: 1 / (1 + math.exp(-v)),
        "rsqrt": lambda v: v**-0.5,
        "exp10": lambda v: 10**v,
        "exp2": lambda v: 2**v,
        "abs": abs,
    }
    names = "sqrt exp expm1 log log2 log10 log1p erf sin cos tan asin acos atan sinh cosh tanh asinh atanh"
    references = {name: getattr(math, name) for name in names.split()} | special
    a = te.placeholder(x.shape)
    results = te.build(a, te.compute(x.shape, lambda i: [getattr(te, name)(a[i]) for name in references]))(x)
    for (name, reference), got in zip(references.items(), results, strict=True):
        assert_allclose(got.numpy(), [reference(float(v)) for v in x], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_base_two_is_exact_at_powers_and_right_at_the_edges(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    powers = np.ldexp(dtype(1), exponents.astype(int))  # With AVX-512, NumPy's own exp2 is not exact.
    assert_array_equal(elementwise(te.exp2, exponents), powers)
    assert_array_equal(elementwise(te.log2, powers), exponents)
    edges = dtype([0, -0.0, -1, np.inf, -np.inf, np.nan, 1e30, -1e30, 3 * info.smallest_subnormal])
    with np.errstate(all="ignore"):
        assert_allclose(elementwise(te.exp2, edges), np.exp2(edges), rtol=4 * info.eps)
        assert_allclose(elementwise(te.log2, edges), np.log2(edges), rtol=4 * info.eps)


def test_rounding_and_classification():
    x = np.float32([-2.5, -0.5, 0.5, 1.5, 2.7, np.inf, np.nan])
    for name in ["floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite"]:
        assert_array_equal(elementwise(getattr(te, name), x), getattr(np, name)(x), name)


def test_divisions():
    a, b = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])
    x, y = te.placeholder((4,), "int32"), te.placeholder((4,), "int32")
    functions = [
        te.floordiv,
        te.indexdiv,
        lambda p, q: p // q,
        te.floormod,
        lambda p, q: p % q,
        te.truncdiv,
        te.div,
        te.truncmod,
    ]
    got = te.build([x, y], te.compute((4,), lambda i: [f(x[i], y[i]) for f in functions]))(a, b)
    expected = [a // b] * 3 + [a % b] * 2 + [[3, -3, -3, 3]] * 2 + [np.fmod(a, b)]
    assert_array_equal([t.numpy() for t in got], expected)
    assert_array_equal(elementwise(lambda p: (p**3 ^ 5) << 1 | 1, a), (a**3 ^ 5) << 1 | 1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
@pytest.mark.parametrize("exponent", [0, 1, 6, 101])
def test_a_power_of_integers_wraps(dtype, exponent):
    a = np.array([0, 1, -1, 2, -3, 7]).astype(dtype)
    assert_array_equal(elementwise(lambda p: p**exponent, a), a**exponent)


def test_half_and_complex_types():
    h = random(9).astype(ml_dtypes.bfloat16)
    assert_array_equal(elementwise(lambda x: x * 3, h), h * ml_dtypes.bfloat16(3))
    z = (random(5) + 1j * random(5)).astype(np.complex64)
    assert_allclose(
        elementwise(lambda x: x * x.conj() * 2j + x.real, z), z * z.conj() * 2j + z.real, rtol=1e-6
    )


def test_a_tensor_of_one_element_is_an_expression():
    a, scale, at = te.placeholder((4,)), te.placeholder((1, 1)), te.placeholder((), "int32")
    y = te.compute((4,), lambda i: a[i] * scale + te.if_then_else(i < at, scale, a[at]) - scale * a[i])
    x = random(4)
    got = te.build([a, scale, at], y)(x, np.float32([[2]]), np.int32(2))
    assert_allclose(got.numpy(), [2, 2, x[2], x[2]], rtol=1e-5)


def test_shapes_depend_on_data():
    sizes, extra = te.placeholder((2,), "int64", "sizes"), te.placeholder((1,), "int32", "extra")
    rows, columns = te.as_exprs(sizes)
    grid = te.compute((rows, columns + extra), lambda i, j: i * 10 + j, name="grid")
    k = te.reduce_axis((0, grid.shape[1]))
    totals = te.compute(grid.shape[0], lambda i: te.sum(grid[i, k], axis=k))
    program = te.build([sizes, extra], [grid, totals, te.compute(sizes, lambda i, j: 1.0)])
    got = program(np.int64([2, 2]), np.int32([1]))
    assert [t.tolist() for t in got] == [[[0, 1, 2], [10, 11, 12]], [3, 33], [[1, 1], [1, 1]]]
    assert program(np.int64([0, 2]), np.int32([1]))[0].shape == (0, 3)
    with pytest.raises(ValueError, match="axis 1 of 'grid' is -3, which is negative"):
        program(np.int64([2, 2]), np.int32([-5]))


def test_a_size_may_be_a_reduction():
    x = te.placeholder(te.var())
    k = te.reduce_axis((0, x.shape[0]))
    count = te.compute((), lambda: te.sum(x[k] > 0, axis=k))
    program = te.build(x, te.compute((count,), lambda i: x[i]))
    assert program(np.float32([1, -2, 3])).tolist() == [1, -2]


a = te.placeholder((4, 5), name="a")
v = te.placeholder((4,), "int32", name="v")


@pytest.mark.parametrize(
    ("mistake", "kind", "text"),
    [
        (lambda: te.compute((4,), lambda i: v[i] + a), TypeError, r"'a' is f32\[4, 5\].*index it: a\[i, j\]"),
        (lambda: te.compute((4,), lambda i: te.exp(a)), TypeError, r"index it: a\[i, j\]"),
        (lambda: te.compute((4,), lambda i: a[i] * 2), TypeError, r"read with 1 index; index it: a\[i, j\]"),
        (lambda: te.compute((4,), lambda i: a[i, v]), TypeError, r"'v' is i32\[4\].*index it: v\[i\]"),
        (lambda: te.compute((2, v), lambda i, j: 0), TypeError, r"index it: v\[i\]"),
        (lambda: te.as_exprs(a), TypeError, r"'a' is f32\[4, 5\]"),
        (lambda: te.compute((a[0, 0],), lambda i: 0), TypeError, "must be an integer"),
        (lambda: te.compute((4,), lambda i: v[i, 0]), IndexError, "read with 2 indices"),
        (lambda: te.compute((4,), lambda i: v[a[i, 0]]), TypeError, "expected an integer"),
        (lambda: te.compute((4, 5), lambda i: 0), TypeError, r"has 2 axes, but its function takes.*\(i\)"),
        (lambda: te.compute((4,), lambda i: None), TypeError, "returned None"),
        (lambda: te.compute((-1,), lambda i: 0), ValueError, "-1, which is negative"),
        (lambda: te.compute((4,), lambda i: i >= 0 and i < 2), TypeError, r"te\.all"),
        (lambda: te.compute((4,), lambda i: i < 1 or i > 2), TypeError, r"te\.any"),
        (lambda: te.compute((4,), lambda i: 1 if i == 0 else 2), TypeError, r"te\.if_then_else"),
        (lambda: te.compute((4, 4), lambda i, j: 1 if i == j else 2), TypeError, r"te\.if_then_else"),
        (lambda: te.compute((4,), lambda i: max(v[i], 0)), TypeError, r"te\.max"),
        (lambda: te.compute((4,), lambda i: v[i / 2]), TypeError, r"// or te\.floordiv.*astype"),
        (lambda: te.compute((4,), lambda i: v[te.reduce_axis((0, 4), "r")]), ValueError, "the index 'r'"),
        (lambda: te.compute((4,), lambda i: te.sum(v[i], axis=i)), TypeError, "not a result of reduce_axis"),
        (lambda: te.compute((4,), lambda i: a[i, :]), TypeError, r"a slice.*te\.reduce_axis"),
        (lambda: te.compute((4,), lambda i: tk.exp(a[i, 0])), TypeError, "use te's functions"),
        (lambda: range(te.var()), TypeError, "not a Python number"),
        (lambda: te.const(300, "uint8"), OverflowError, "300 does not fit in uint8"),
        (lambda: te.var("x", "float32"), TypeError, r"te\.placeholder\(\(\)"),
        (lambda: te.build([], te.compute((4,), lambda i: v[i])), ValueError, "'v' is used, but is not among"),
        (lambda: te.build([v, v], v), ValueError, "listed twice"),
        (lambda: te.build(te.compute((), lambda: 1), v), ValueError, "not a placeholder"),
        (lambda: te.build(v, []), ValueError, "no outputs"),
        (lambda: te.build(v, v, speed=3), TypeError, "unknown option 'speed'"),
    ],
)
def test_mistakes(mistake, kind, text):
    with pytest.raises(kind, match=text) as caught:
        mistake()
    assert isinstance(caught.value, tk.Error)


def test_formulas_mix_with_traced_functions():
    @tk.jit
    def centred(x):
        k = te.reduce_axis((0, x.shape[0]))
        mean = te.sum(x[k], axis=k) / x.shape[0]
        return tk.abs(te.compute(x.shape, lambda i: te.if_then_else(te.all([i > 0, i < 3]), x[i] - mean, 0)))

    assert centred(np.float32([1, 2, 6, 3])).tolist() == [0, 1, 3, 0]


def test_expressions_work_in_containers():
    n, m, k = te.var("n"), te.var("m"), te.reduce_axis((0, 3))
    x = te.placeholder((n, m, 3))
    assert {n: 1, m: 2, k: 3}[x.shape[1]] == 2
    assert [n, m, k].index(k) == 2
    assert x.shape == (n, m, 3)
    assert x.shape != (m, n, 3)


def test_a_long_chain_builds_and_dies():
    t = x = te.placeholder(te.var())
    for _ in range(20000):
        t = te.compute(t.shape[0] - 1, lambda i, t=t: t[i + 1])
    assert str(t.shape[0]) == "n - 20000"
    del t
    assert x.ndim == 1


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_popcount(dtype):
    x = np.array([0, 1, -1, -128, 0x1234_5678_9ABC_DEF0]).astype(dtype)
    expected = np.unpackbits(x.view(np.uint8)).reshape(len(x), -1).sum(1)
    assert_array_equal(elementwise(te.popcount, x), expected.astype(dtype), strict=True)


def test_arithmetic_by_name():
    a, b = random(9) * 100, random(9)
    got = elementwise(lambda p, q: te.add(te.logaddexp(p, q), te.subtract(te.multiply(p, q), 1)), a, b)
    assert_allclose(got, np.logaddexp(a, b) + (a * b - 1), rtol=1e-5)


def test_padding_has_one_form_however_it_is_written():
    n = te.size_var("n")
    x = te.placeholder((n,), name="x")
    inside = te.compute((n + 2,), lambda i: te.if_then_else(te.all(i >= 1, i <= n), x[i - 1], 0))
    outside = te.compute((n + 2,), lambda i: te.if_then_else(te.any(i < 1, i > n), 0, x[i - 1]))
    assert str(inside) == str(outside)
    assert te.build(x, outside)(np.float32([3, 4])).tolist() == [0, 3, 4, 0]
