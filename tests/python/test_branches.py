"""If, with conditions that only a run decides."""

import itertools

import numpy as np
import pytest
from onnx_text import assert_same, counting, model, noise, run
from onnxruntime_oracle import checker
from reports import specialises, variants_compiled, weight_bytes

import tensorkiln as tk


def test_a_branch_reads_outer_values_and_gives_sizes_of_its_own():
    check = checker("""
        g (bool c, float[n, 3] x) => (float[a, b] y, float[n, 3] z, int64[2] s) {
            e = Exp(x)
            p, z = If(c) <
                then_branch = t () => (float[] p1, float[] z1) {
                    p1 = Concat<axis = 0>(e, x)  z1 = Identity(x) },
                else_branch = f () => (float[] p2, float[] z2) { p2 = Transpose(e)  z2 = Neg(e) }>
            y = Softmax(p)
            s = Shape(p)
        }""")
    for rows in [2, 0, 1, 37]:
        for c in [True, False]:
            check(c=c, x=noise(rows, 3))
    assert not specialises(check.program)


def test_the_checks_of_the_branch_not_taken_do_not_fire():
    program = tk.compile(
        model("""
        g (bool c, float[n] x, float[m] w, int64[2] i) => (float[k] y) {
            y = If(c) <
                then_branch = t () => (float[] a) { [product] a = MatMul(x, w) },
                else_branch = f () => (float[] b) {
                    [lookup] g = Gather(x, i)  b = ReduceSum<keepdims = 0>(g) }>
        }""")
    )
    assert run(program, c=True, x=counting(3), w=counting(3), i=[7, 8])[0] == 5
    assert run(program, c=False, x=counting(3), w=counting(5), i=[1, 2])[0] == 3
    with pytest.raises(ValueError, match="product"):
        run(program, c=True, x=counting(3), w=counting(5), i=[1, 2])
    with pytest.raises(IndexError, match="lookup"):
        run(program, c=False, x=counting(3), w=counting(3), i=[7, 8])


def test_a_branch_that_is_invalid_for_the_shapes_fails_only_when_taken():
    program = tk.compile(
        model(
            """
        g (bool c, float[2, 3] x) => (float[] y) {
            y = If(c) <then_branch = t () => (float[] a) { [drop] a = Squeeze(x, one) },
                       else_branch = f () => (float[] b) { b = Neg(x) }>
        }""",
            one=[1],
        )
    )
    assert_same(run(program, c=False, x=counting(2, 3))[0], -counting(2, 3))
    with pytest.raises(ValueError, match=r"axis 1 must have the size 1.*'drop'"):
        run(program, c=True, x=counting(2, 3))


BAD_LOOKUPS = [
    "[lookup] a = Gather(table, many)",
    "[lookup] a = GatherElements(x, many)",
    "[lookup] a = ScatterElements(table, many, updates)",
    "[lookup] g = Gather(table, many)  s = ReduceSum(g)  a = Add(x, s)",
    "i = Add(many, many)  [lookup] g = Gather(table, i)  a = Softmax(g)",
    "[lookup] g = Gather(matrix, many)  t = Transpose(g)  a = MatMul(x, t)",
]
BODIES = {
    "branch": """y = If(c) <then_branch = t () => (float[] a) { NODES },
                           else_branch = f () => (float[] b) { b = Neg(x) }>""",
    "loop": """count = Cast<to = 7>(c)
               y = Loop(count, "") <body = b (int64 k, bool go) => (bool go, float[] a) { NODES }>""",
}


def model_with_body(kind, nodes, **constants):
    return model(
        f"g (bool c, float[3] x) => (float[] y) {{ {BODIES[kind].replace('NODES', nodes)} }}", **constants
    )


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        *itertools.product(BODIES, BAD_LOOKUPS),
        ("branch", "[lookup] a = Gather(x, far)"),
        ("branch", "[lookup] a = Gather(table, far)"),
    ],
)
def test_a_constant_index_out_of_range_fails_only_when_its_body_runs(kind, nodes):
    tables = {"table": counting(100), "matrix": counting(100, 3), "updates": counting(400)}
    program = tk.compile(model_with_body(kind, nodes, far=[500], many=np.arange(400), **tables))
    skipped = run(program, c=False, x=counting(3))[0]
    assert skipped.tolist() == ([0, -1, -2] if kind == "branch" else [])
    with pytest.raises(IndexError, match="'lookup'"):
        run(program, c=True, x=counting(3))


def test_a_lookup_in_range_is_still_folded_in_a_branch():
    nodes = "g = Gather(matrix, rows)  t = Transpose(g)  a = MatMul(x, t)"
    rows = np.arange(-20, 20)
    program = tk.compile(model_with_body("branch", nodes, rows=rows, matrix=counting(1000, 3)))
    assert_same(run(program, c=True, x=counting(3))[0], counting(1000, 3)[rows] @ counting(3))
    assert weight_bytes(program) < counting(1000, 3).nbytes / 4


def test_branches_of_different_ranks_are_compiled_apart():
    check = checker(
        """
        g (float[n, m] x) => (float[] y) {
            s = Shape<start = 1>(x)
            c = Equal(s, one)
            z = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                       else_branch = f () => (float[] b) { b = Identity(x) }>
            y = Softmax(z)
        }""",
        one=[1],
    )
    for shape in [(3, 1), (3, 4), (5, 1), (2, 7)]:
        check(x=noise(*shape))
    assert variants_compiled(check.program) == 2


def test_axes_that_a_branch_computes_decide_the_structure():
    check = checker("""
        g (bool c, float[2, 3] x, int64[1] a) => (float[p, q] y) {
            y = If(c) <then_branch = t () => (float[] s) { n = Neg(a)  s = ReduceSum(x, n) },
                       else_branch = f () => (float[] m) { m = ReduceMax(x, a) }>
        }""")
    for c in [True, False]:
        for axis in [0, 1]:
            check(c=c, x=noise(2, 3), a=[axis])


def test_nested_branches():
    check = checker("""
        g (bool c, bool d, float[n] x) => (float[k] y) {
            y = If(c) <
                then_branch = t () => (float[] a) {
                    r = Relu(x)
                    a = If(d) <then_branch = tt () => (float[] b) { b = Concat<axis = 0>(r, x) },
                               else_branch = tf () => (float[] e) { e = Compress(x, mask) }> },
                else_branch = f () => (float[] k) { k = Constant<value_floats = [1.0, 2.0]>() }>
        }""", mask=np.array([True, False, True]))  # fmt: skip
    for c in [True, False]:
        for d in [True, False]:
            check(c=c, d=d, x=noise(5))


def test_a_merged_decoder_packs_each_weight_once():
    check = checker(
        """
        g (bool[1] use_cache_branch, float[b, s, 64] x, float[b, p, 64] past)
            => (float[b, s, 64] y, float[b, t, 64] present) {
            y, present = If(use_cache_branch) <
                then_branch = t () => (float[] y1, float[] k1) {
                    new = MatMul(x, w)
                    k1 = Concat<axis = 1>(past, new)
                    mean1 = ReduceMean(k1, one)
                    y1 = Add(x, mean1) },
                else_branch = f () => (float[] y2, float[] k2) {
                    k2 = MatMul(x, w)
                    mean2 = ReduceMean(k2, one)
                    y2 = Add(x, mean2) }>
        }""",
        w=noise(64, 64) / 8,
        one=[1],
    )
    check(use_cache_branch=[False], x=noise(2, 5, 64), past=noise(2, 0, 64))
    check(use_cache_branch=[True], x=noise(2, 1, 64), past=noise(2, 5, 64))
    assert weight_bytes(check.program) < 1.5 * 64 * 64 * 4

    room = np.zeros((2, 9, 64), np.float32)
    inputs = {"use_cache_branch": np.array([True]), "x": noise(2, 1, 64), "past": noise(2, 5, 64)}
    assert check.program.run(inputs, out={"present": room})["present"].shape == (2, 6, 64)
    assert_same(room[:, :5], inputs["past"])


def test_branches_must_agree_on_types():
    with pytest.raises(TypeError, match=r"float32 on one path and int64 on another.*'choose'"):
        tk.compile(
            model("""
            g (bool c, float[2] x) => (float[] y) {
                [choose] y = If(c) <then_branch = t () => (float[] a) { a = Neg(x) },
                                    else_branch = f () => (int64[] b) { b = Shape(x) }>
            }""")
        )
