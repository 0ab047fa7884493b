"""Sequences and optionals, which live only inside a graph."""

import numpy as np
import pytest
from onnx_text import assert_same, counting, model, noise, run
from onnxruntime_oracle import checker
from reports import specialises

import tensorkiln as tk


@pytest.mark.parametrize("second", ["n, 2", "m, 2", "m, k"])
def test_positions_given_at_run_time(second):
    check = checker(f"""
        g (float[n, 2] x, float[{second}] y, int64 i, int64 j, int64 k) => (float[a, b] item, int64 length) {{
            z = Neg(x)
            s = SequenceConstruct(x, y, z)
            e = Exp(y)
            more = SequenceInsert(s, e, i)
            fewer = SequenceErase(more, j)
            item = SequenceAt(fewer, k)
            length = SequenceLength(more)
        }}""")
    y = noise(*{"n, 2": (3, 2), "m, 2": (1, 2), "m, k": (4, 5)}[second], seed=1)
    for i, j in [(0, 3), (3, 0), (-1, -2), (1, 2), (-3, -4)]:
        for k in range(-3, 3):
            check(x=noise(3, 2), y=y, i=i, j=j, k=k)
    assert not specialises(check.program)
    for i, j, k in [(4, 0, 0), (0, 4, 0), (0, 0, -4)]:
        with pytest.raises(IndexError, match="4 is out of range for a sequence of length"):
            run(check.program, x=noise(3, 2), y=y, i=i, j=j, k=k)


def test_items_of_different_ranks():
    check = checker("""
        g (float[2] x, float[2, 3] y, int64 i) => (float[] item) {
            s = SequenceConstruct(x, y)
            item = SequenceAt(s, i)
        }""")
    for i in [0, 1, -1]:
        check(x=noise(2), y=noise(2, 3), i=i)


@pytest.mark.parametrize(
    ("split", "concat"),
    [
        ("<axis = 1, keepdims = 0>(x)", "axis = -1, new_axis = 1"),
        ("<axis = 1, keepdims = 0>(x, one)", "axis = 0"),
        ("<axis = 1>(x)", "axis = 0"),
        ("<axis = 1>(x, two)", "axis = 1"),
        ("<axis = 1>(x, size)", "axis = 0"),
        ("<axis = -1>(x, size)", "axis = 1, new_axis = 1"),
    ],
)
def test_a_split_whose_length_depends_on_a_size(split, concat):
    check = checker(
        f"""
        g (float[2, n] x, int64 size, int64 i) => (float[] y, float[] item, int64 length) {{
            s = SplitToSequence{split}
            y = ConcatFromSequence<{concat}>(s)
            item = SequenceAt(s, i)
            length = SequenceLength(s)
        }}""",
        one=np.int64(1),
        two=np.int64(2),
    )
    for n, size in [(6, 3), (1, 1), (9, 3)]:
        check(x=noise(2, n), size=size, i=-1)


def appending(item, concat):
    """What PyTorch exports for a scripted loop that appends to a list."""
    return checker(
        f"""
        g (float[n, 3] x, int64 m) => (float[] y, float[] first) {{
            empty = SequenceEmpty()
            all = Loop(m, "", empty) <body = b (int64 i, bool go, seq(float[]) s)
                    => (bool more, seq(float[]) next) {{
                more = Identity(go)
                at = Unsqueeze(i, zero)
                end = Add(at, one)
                {item}
                next = SequenceInsert(s, item)
            }}>
            y = ConcatFromSequence<{concat}>(all)
            first = SequenceAt(all, origin)
        }}""",
        zero=[0],
        one=[1],
        origin=np.int64(0),
    )


@pytest.mark.parametrize(
    ("item", "concat"),
    [
        ("item = Gather(x, i)", "axis = 0, new_axis = 1"),
        ("row = Gather(x, i)  k = SequenceLength(s)  f = Cast<to = 1>(k)  item = Add(row, f)", "axis = 0"),
        ("item = Slice(x, zero, end)", "axis = 0"),
        ("rows = Slice(x, zero, end)  item = Transpose(rows)", "axis = 1"),
        ("item = Slice(x, at, end)", "axis = 2, new_axis = 1"),
        (
            """c = Greater(i, origin)
            item = If(c) <then_branch = t () => (float[] a) {
                              p = Sub(origin, i)  e = SequenceAt(s, p)  a = Exp(e) },
                          else_branch = f () => (float[] b) { b = Gather(x, i) }>""",
            "axis = 0",
        ),
    ],
)
def test_a_loop_appends_to_a_sequence(item, concat):
    check = appending(item, concat)
    for rows in [1, 2, 7]:
        check(x=noise(rows, 3), m=rows)
    with pytest.raises(tk.Error, match=r"empty|out of range"):
        run(check.program, x=noise(2, 3), m=0)


def test_items_that_do_not_concatenate_are_refused():
    check = appending("item = Slice(x, zero, end)", "axis = 1")
    with pytest.raises(ValueError, match="shapes do not agree"):
        run(check.program, x=noise(3, 3), m=3)


def test_a_sequence_leaves_a_branch():
    check = checker("""
        g (bool c, float[n] x, float[m] y) => (float[k] z) {
            start = SequenceConstruct(x)
            s = If(c) <then_branch = t () => (seq(float[]) a) { a = SequenceInsert(start, y) },
                       else_branch = f () => (seq(float[]) b) { b = Identity(start) }>
            z = ConcatFromSequence<axis = 0>(s)
        }""")
    for c in [True, False]:
        check(c=c, x=noise(2), y=noise(3))


@pytest.mark.parametrize("rows", ["3", "n"])
def test_sequence_map(rows):
    check = checker(f"""
        g (float[{rows}, 2] x, float[2] bias) => (float[] y, int64[] shapes) {{
            s = SplitToSequence(x)
            sums, sizes = SequenceMap(s, s, bias) <body = b (float[] u, float[] v, float[] w)
                    => (float[] r, int64[] z) {{
                p = Mul(u, v)
                r = Add(p, w)
                z = Shape(u)
            }}>
            y = ConcatFromSequence<axis = 0>(sums)
            shapes = ConcatFromSequence<axis = 0>(sizes)
        }}""")
    check(x=noise(3, 2), bias=noise(2))


def test_an_optional_that_a_branch_may_fill():
    program = tk.compile(
        model("""
        g (bool c, bool forced, float[n] x) => (bool has, float[k] y) {
            maybe = If(c) <then_branch = t () => (optional(float[]) a) { e = Neg(x)  a = Optional(e) },
                           else_branch = f () => (optional(float[]) b) { b = Optional() }>
            has = OptionalHasElement(maybe)
            takes = Or(has, forced)
            y = If(takes) <then_branch = u () => (float[] p) { [get] p = OptionalGetElement(maybe) },
                           else_branch = v () => (float[] q) { q = Identity(x) }>
        }""")
    )
    for c in [True, False]:
        has, y = run(program, c=c, forced=False, x=counting(3))
        assert has == c
        assert_same(y, -counting(3) if c else counting(3))
    with pytest.raises(ValueError, match=r"the optional is empty.*'get'"):
        run(program, c=False, forced=True, x=counting(3))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[2] x) => (float[] s) { s = SequenceConstruct(x) }", "the output 's' is a sequence"),
        ("(seq(seq(float[2])) s) => (int64 n) { n = SequenceLength(s) }", r"input of the type seq\(seq"),
        ("(float[2] x) => (float[] y) { s = SequenceConstruct(x)  y = Relu(s) }", "X is a sequence"),
        ("(float[2] x) => (int64 n) { n = SequenceLength(x) }", "is a tensor, expected a sequence"),
    ],
)
def test_a_sequence_in_the_wrong_place_is_refused(graph, message):
    with pytest.raises(tk.Error, match=message):
        tk.compile(model("g " + graph))


def test_an_item_cannot_be_left_out():
    text = """g (float[2] x) => (float[] y) {
        s = SequenceConstruct(x, , x)
        y = ConcatFromSequence<axis = 0>(s)
    }"""
    with pytest.raises(ValueError, match=r"the input inputs\[1\] is missing"):
        tk.compile(model(text))


@pytest.mark.parametrize("count", [0, 2])
def test_a_scan_output_cannot_be_a_sequence(count):
    text = """g (float[2] x) => (float[] y) {
        y = Loop(count, "") <body = b (int64 i, bool go) => (bool more, items) {
            more = Identity(go)
            items = SequenceEmpty()
        }>
    }"""
    with pytest.raises(TypeError, match="a scan output is a sequence, expected a tensor"):
        tk.compile(model(text, count=count))
