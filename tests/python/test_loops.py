"""Loop, Scan and the recurrent layers."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_text import assert_close, assert_same, counting, f32, model, noise, run
from onnxruntime_oracle import checker
from reports import launches, weight_bytes

import tensorkiln as tk

DOUBLING = """
    g (int64 m, bool c, float[n] x, float limit) => (float[n] y, float[t, n] all) {
        y, all = Loop(%s, x) <body = b (int64 i, bool go, float[] v)
                => (bool more, float[] next, float[] seen) {
            f = Cast<to = 1>(i)
            twice = Add(v, v)
            next = Add(twice, f)
            total = ReduceSum<keepdims = 0>(next)
            more = Less(total, limit)
            seen = Neg(v)
        }>
    }"""


@pytest.mark.parametrize("ends", ["m, c", '"", c'])
def test_a_loop_stops_at_its_count_or_its_condition(ends):
    check = checker(DOUBLING % ends)
    for m, limit in [(3, 1e9), (50, 100), (1, 0), (2**63 - 1, 1e30)]:
        check(m=m, c=True, x=counting(3), limit=f32(limit))


def test_the_body_of_a_counted_loop_may_break():
    check = checker(DOUBLING % 'm, ""')
    for m, limit in [(3, 1e9), (50, 100), (3, 0)]:
        check(m=m, c=True, x=counting(3), limit=f32(limit))


@pytest.mark.parametrize(("m", "c"), [(0, True), (-(2**63), True), (5, False)])
def test_no_iterations(m, c):
    y, seen = run(model(DOUBLING % "m, c"), m=m, c=c, x=counting(3), limit=f32(9))
    assert_same(y, counting(3))
    assert seen.shape == (0, 3)


def test_a_carried_value_grows_and_a_weight_is_packed_once():
    check = checker(
        """
        g (int64 m, float[p, 64] cache, float[1, 64] x) => (float[t, 64] grown, float[1, 64] last) {
            first = MatMul(x, w)
            grown, last = Loop(m, "", cache, first) <body = b (int64 i, bool go, float[] k, float[] q)
                    => (bool more, float[] keys, float[] next) {
                more = Identity(go)
                key = MatMul(q, w)
                keys = Concat<axis = 0>(k, key)
                columns = Transpose(keys)
                scores = MatMul(q, columns)
                shares = Softmax(scores)
                next = MatMul(shares, keys)
            }>
        }""",
        w=noise(64, 64) / 8,
    )
    for m, past in [(5, 0), (0, 2), (40, 3), (1, 1)]:
        check(m=m, cache=noise(past, 64), x=noise(1, 64, seed=1))
    assert weight_bytes(check.program) < 1.5 * 64 * 64 * 4


def test_states_that_trade_places_and_sizes():
    check = checker("""
        g (int64 m, float[n] x, float[k] y) => (float[a] p, float[b] q) {
            p, q = Loop(m, "", x, y) <body = b (int64 i, bool go, float[] u, float[] v)
                    => (bool more, float[] u2, float[] v2) {
                more = Identity(go)
                u2 = Identity(v)
                v2 = Concat<axis = 0>(u, v)
            }>
        }""")
    for m in [0, 1, 2, 15]:
        check(m=m, x=noise(2), y=noise(3, seed=1))


SLICING = """
    g (int64 m, float[n] x) => (float[t, k] all) {
        [walk] all = Loop(m, "") <body = b (int64 i, bool go) => (bool more, float[] part) {
            more = Identity(go)
            start = Unsqueeze(i, zero)
            end = Add(start, two)
            part = Slice(x, start, end)
        }>
    }"""


def test_a_scan_output_whose_shape_the_body_works_out():
    program = tk.compile(model(SLICING, zero=[0], two=[2]))
    assert_same(run(program, m=3, x=counting(4))[0], f32([[0, 1], [1, 2], [2, 3]]))
    many = run(program, m=5000, x=counting(6000))[0]
    assert_same(many, counting(5000)[:, None] + f32([0, 1]))
    with pytest.raises(ValueError, match=r"must keep its shape.*from 2 to 1.*'walk'"):
        run(program, m=4, x=counting(4))


@pytest.mark.parametrize("step", ["Add(v, row)", "Unsqueeze(v, zero)"])
def test_a_carried_value_changes_its_rank(step):
    program = tk.compile(
        model(
            f"""
        g (int64 m, float x, float[n] row) => (float[] y, float[t, n] all) {{
            y, all = Loop(m, "", x) <body = b (int64 i, bool go, float[] v)
                    => (bool more, float[] next, float[] seen) {{
                more = Identity(go)
                next = {step}
                f = Cast<to = 1>(i)
                seen = Mul(row, f)
            }}>
        }}""",
            zero=[0],
        )
    )
    for m in [0, 1, 2, 5]:
        y, seen = run(program, m=m, x=f32(1), row=counting(3))
        assert_same(y, 1 + m * counting(3) if m and "Add" in step else np.ones((1,) * m, np.float32))
        assert_same(seen, counting(m, 1) * counting(3))


def test_a_slice_at_the_counter_is_known_to_lie_inside():
    program = tk.compile(
        model(
            """
        g (float[n] x) => (float[n, 1] all) {
            n = Size(x)
            all = Loop(n, "") <body = b (int64 i, bool go) => (bool more, float[] part) {
                more = Identity(go)
                start = Unsqueeze(i, zero)
                end = Add(start, one)
                part = Slice(x, start, end)
            }>
        }""",
            zero=[0],
            one=[1],
        )
    )
    assert tuple(program.outputs["all"].shape)[1] == 1
    for n in [0, 3]:
        assert_same(run(program, x=counting(n))[0], counting(n, 1))


def test_nested_loops_and_branches_see_every_outer_scope():
    check = checker(
        """
        g (int64 m, float[3] x) => (float[3] y, float[t, 3] rows) {
            e = Exp(x)
            y, rows = Loop(m, "", x) <body = outer (int64 i, bool go, float[] v)
                    => (bool more, float[] w, float[] row) {
                more = Identity(go)
                row = Sin(v)
                w = Loop(i, "", v) <body = inner (int64 j, bool on, float[] u) => (bool still, float[] next) {
                    still = Identity(on)
                    odd = Mod(j, two)
                    c = Cast<to = 9>(odd)
                    next = If(c) <then_branch = t () => (float[] a) { a = Add(u, e) },
                                  else_branch = f () => (float[] b) { b = Sub(row, u) }>
                }>
            }>
        }""",
        two=np.int64(2),
    )
    for m in [1, 2, 6]:
        check(m=m, x=noise(3))


def test_invariant_work_is_its_own_kernel_and_waits_for_an_iteration():
    check = checker("""
        g (int64 m, float[n, k] a, float[j, n] b, float[n, n] x) => (float[n, n] y) {
            y = Loop(m, "", x) <body = body (int64 i, bool go, float[] v) => (bool more, float[] next) {
                more = Identity(go)
                [same] p = MatMul(a, b)
                [step] next = Sub(p, v)
            }>
        }""")
    for m, n in [(3, 4), (2, 9), (1, 2)]:
        check(m=m, a=noise(n, 5), b=noise(5, n), x=noise(n, n))
    check(m=0, a=noise(2, 5), b=noise(7, 2), x=noise(2, 2))
    assert ["same"] in [launch["origins"] for launch in launches(check.program)]


def test_random_numbers_are_drawn_in_each_iteration_only_if_the_body_draws_them():
    inside, outside = run(
        model("""
        g (int64 m) => (float[t, 8] a, float[t, 8] b) {
            once = RandomUniform<shape = [8]>()
            a, b = Loop(m, "") <body = body (int64 i, bool go) => (bool more, float[] p, float[] q) {
                more = Identity(go)
                p = RandomUniform<shape = [8]>()
                q = Neg(once)
            }>
        }"""),
        m=2,
    )
    assert not np.array_equal(*inside)
    assert_same(*outside)


SCAN_BODY = """body = b (float[] s, float[] u, float[] v) => (float[] next, float[] p, float[] q) {
    m = Mul(s, u)
    next = Add(m, v)
    p = Identity(next)
    q = Sub(u, v)
}"""


def test_scan_axes_and_directions():
    check = checker(f"""
        g (float[2] s0, float[t, 2] x, float[2, t] y) => (float[2] last, float[2, t] ps, float[t, 2] qs) {{
            last, ps, qs = Scan(s0, x, y) <num_scan_inputs = 2, scan_input_axes = [0, -1],
                scan_input_directions = [1, 0], scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
                {SCAN_BODY}>
        }}""")
    for steps in [1, 6]:
        check(s0=noise(2), x=noise(steps, 2), y=noise(2, steps, seed=1))
    with pytest.raises(ValueError, match="must be"):
        run(check.program, s0=noise(2), x=noise(3, 2), y=noise(2, 4))


def test_a_sequence_that_is_known_to_be_empty():
    text = f"""g (float[2] s0, float[0, 2] x) => (float[2] last, float[0, 2] ps, float[] qs, float[] y) {{
        last, ps, qs = Scan(s0, x, x) <num_scan_inputs = 2, {SCAN_BODY}>
        batched = Unsqueeze(x, one)
        y = RNN(batched, w, w)
    }}"""
    last, ps, _, y = run(model(text, one=[1], w=noise(1, 2, 2)), s0=counting(2), x=noise(0, 2))
    assert_same(last, counting(2))
    assert (ps.shape, y.shape) == ((0, 2), (0, 1, 1, 2))


def test_scan_in_opset_8_has_a_batch_and_lengths():
    source = f"""
        g (int64[b] lengths, float[b, 2] s0, float[b, t, 2] x, float[b, t, 2] y)
                => (float[b, 2] last, float[b, t, 2] ps, float[b, t, 2] qs) {{
            last, ps, qs = Scan(lengths, s0, x, y) <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>
        }}"""
    s0, x, y = noise(2, 2), noise(2, 4, 2), noise(2, 4, 2, seed=1)
    last, ps, _ = run(model(source, opset=8), lengths=[4, 2], s0=s0, x=x, y=y)
    expected = np.zeros_like(x)
    for sample, length in enumerate([4, 2]):
        state = s0[sample]
        for t in range(length):
            state = expected[sample, t] = state * x[sample, t] + y[sample, length - 1 - t]
        assert_close(last[sample], state)
    assert_close(ps, expected)


LAYERS = [
    ("RNN", 1, {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
    (
        "RNN",
        1,
        {
            "activations": ["Affine", "ScaledTanh"],
            "activation_alpha": [0.5, 2.0],
            "activation_beta": [0.1, 0.7],
        },
    ),
    (
        "GRU",
        3,
        {"activations": ["HardSigmoid", "Elu", "Sigmoid", "Softplus"], "activation_alpha": [0.3, 0.5]},
    ),
    ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
    ("LSTM", 4, {}),
    ("LSTM", 4, {"input_forget": 1, "direction": "reverse"}),
]


@pytest.mark.parametrize(("kind", "gates", "attributes"), LAYERS)
def test_a_recurrent_layer_takes_any_length(kind, gates, attributes):
    attributes = {"direction": "bidirectional", "hidden_size": 5, **attributes}
    sides = 2 if attributes["direction"] == "bidirectional" else 1
    shapes = {
        "w": (sides, gates * 5, 3),
        "r": (sides, gates * 5, 5),
        "b": (sides, gates * 10),
        "p": (sides, 15),
    }
    inputs = ["x", "w", "r", "b", "lengths", "h", *(["h", "p"] if kind == "LSTM" else [])]
    outputs = ["y", "last", *(["cell"] if kind == "LSTM" else [])]
    source = model(
        f"g (float[t, n, 3] x, int32[n] lengths, float[{sides}, n, 5] h) => () {{ unused = Identity(x) }}",
        **{name: noise(*shape, seed=len(shape)) / 3 for name, shape in shapes.items()},
    )
    source.graph.node[0].CopyFrom(helper.make_node(kind, inputs, outputs, **attributes))
    source.graph.output.extend(helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in outputs)
    check = checker(source)
    for lengths in [[1], [7, 3, 1], [60, 60]]:
        batch = len(lengths)
        check(x=noise(max(lengths), batch, 3), lengths=np.int32(lengths), h=noise(sides, batch, 5))
    with pytest.raises(ValueError, match="sequence_lens"):
        run(check.program, x=noise(2, 1, 3), lengths=np.int32([3]), h=noise(sides, 1, 5))
