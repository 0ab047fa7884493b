"""Each `?` in a file is a size of its own, and any of them may be 1 and broadcast."""

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, model, noise, run
from reports import report

import tensorkiln as tk


def ports(count, declared):
    return ", ".join(f"{declared} x{i}" for i in range(count))


def lengths(count):
    """Of one axis of each input: all alike, some of them 1, and some of them 0."""
    ones = np.random.default_rng(count).random(count) < 0.5
    yield from ([3] * count, [1] * count, [0] * count, np.where(ones, 1, 3), np.where(ones, 1, 0))
    yield from ([1] * (count - 1) + [2], [2] + [1] * (count - 1), [1] * (count - 1) + [0])


def whole(*shape, seed):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def chain(count, step, declared="float[?, 2]"):
    steps = " ".join(step.format(last=f"v{i - 1}", x=f"x{i}", i=i) for i in range(1, count))
    return model(f"g ({ports(count, declared)}) => (float v{count - 1}) {{ v0 = Identity(x0) {steps} }}")


def test_a_sum_of_hundreds(tmp_path):
    count = 300
    names = ", ".join(f"x{i}" for i in range(count))
    program = tk.compile(model(f"g ({ports(count, 'float[?, 8]')}) => (float y) {{ y = Sum({names}) }}"))
    program.save(tmp_path / "sum.kiln")
    loaded = tk.load(tmp_path / "sum.kiln")
    for rows in lengths(count):
        inputs = [whole(n, 8, seed=i) for i, n in enumerate(rows)]
        assert_same(program(*inputs).numpy(), sum(inputs))
        assert_same(loaded(*inputs).numpy(), sum(inputs))
    inputs = [whole(3, 8, seed=0)] * count
    with pytest.raises(ValueError, match="Sum: the shapes do not broadcast"):
        program(*inputs[:200], whole(2, 8, seed=0), *inputs[201:])


@pytest.mark.parametrize(
    ("step", "reference"),
    [
        ("v{i} = Add({last}, {x})", np.add),
        ("c{i} = Less({x}, {last}) v{i} = Where(c{i}, {x}, {last})", np.minimum),
        ("s{i} = Shape({x}) v{i} = Expand({last}, s{i})", lambda v, x: v + 0 * x),
    ],
    ids=["Add", "Where", "Expand"],
)
def test_a_chain_of_broadcasts(step, reference):
    count = 150
    program = tk.compile(chain(count, step))
    for rows in lengths(count):
        expected, *rest = inputs = [whole(n, 2, seed=i) for i, n in enumerate(rows)]
        for x in rest:
            expected = reference(expected, x)
        assert_same(program(*inputs).numpy(), expected)


def test_a_chain_of_products_with_two_unnamed_batches():
    count = 40
    program = tk.compile(chain(count, "v{i} = MatMul({last}, {x})", "float[?, ?, 2, 2]"))
    for rows in lengths(count):
        shapes = zip(rows, rows[::-1], strict=True)
        expected, *rest = inputs = [noise(m, n, 2, 2, seed=i) for i, (m, n) in enumerate(shapes)]
        for x in rest:
            expected = expected @ x
        assert_close(program(*inputs).numpy(), expected, 1e-3)


def attention(layers):
    caches = "".join(f", float[?, 2, ?, 4] k{i}, float[?, 2, ?, 4] v{i}" for i in range(layers))
    steps = " ".join(
        f"t{i} = Transpose<perm = [0, 1, 3, 2]>(k{i}) s{i} = MatMul(h{i}, t{i}) p{i} = Softmax(s{i}) "
        f"o{i} = MatMul(p{i}, v{i}) h{i + 1} = Add(h{i}, o{i})"
        for i in range(layers)
    )
    return tk.compile(model(f"g (float[?, 2, ?, 4] h0{caches}) => (float h{layers}) {{ {steps} }}"))


def test_layers_of_attention_over_caches_share_their_kernels():
    layers = 48
    program = attention(layers)
    assert report(program)["kernels"] < 30
    for batches in lengths(1 + 2 * layers):
        h = first = noise(batches[0], 2, 3, 4)
        caches = [noise(n, 2, 1 + i // 2 % 4, 4, seed=i) / 8 for i, n in enumerate(batches[1:])]
        for k, v in zip(caches[::2], caches[1::2], strict=True):
            scores = np.exp(h @ k.swapaxes(2, 3))
            h = h + scores / scores.sum(-1, keepdims=True) @ v
        assert_close(program(first, *caches).numpy(), h, 1e-4)


def test_shapes_that_are_data_broadcast_in_turn():
    count = 12
    steps = " ".join(f"v{i + 1} = Expand(v{i}, x{i})" for i in range(count))
    program = tk.compile(
        model(f"g (float[?] v0, {ports(count, 'int64[1]')}) => (float v{count}) {{ {steps} }}")
    )
    for first, *sizes in lengths(count + 1):
        x = whole(first, seed=0)
        expected = np.broadcast_to(x, np.broadcast_shapes(first, *sizes))
        assert_same(program(x, *(np.int64([n]) for n in sizes)).numpy(), expected)


def test_branches_and_loops_broadcast_sizes_from_around_them():
    program = tk.compile(
        model(
            f"""g ({ports(5, "float[?]")}, bool flag, int64 count) => (float y, float last, float all) {{
                y = If(flag) <then_branch = a () => (float p) {{ p = Sum(x0, x1, x2, x3, x4) }},
                              else_branch = b () => (float q) {{ q = Max(x4, x2, x1, x3, x0) }}>
                last, all = Loop(count, "", x0) <body = c (int64 i, bool go, float v) =>
                    (bool on, float next, float each) {{
                        on = Identity(go)  next = Sum(v, x1, x2, x3, x4)  each = Sum(x1, x2, x3, x4) }}>
            }}"""
        )
    )
    for rows in lengths(5):
        x = [whole(n, seed=i) for i, n in enumerate(rows)]
        for flag in (True, False):
            y, last, stacked = (t.numpy() for t in program(*x, np.array(flag), np.array(2)))
            assert_same(y, sum(x) if flag else np.max(np.broadcast_arrays(*x), axis=0))
            assert_same(last, x[0] + 2 * sum(x[1:]))
            assert_same(stacked, np.stack([sum(x[1:])] * 2))


def test_a_buffer_for_such_an_output_must_have_its_shape():
    program = tk.compile(model(f"g ({ports(3, 'float[?]')}) => (float y) {{ y = Sum(x0, x1, x2) }}"))
    feed = {f"x{i}": np.ones(n, np.float32) for i, n in enumerate([1, 2, 1])}
    assert run(program, **feed)[0].tolist() == [3, 3]
    with pytest.raises(ValueError, match="output 'y'"):
        program.run(feed, out={"y": np.zeros(3, np.float32)})


def test_a_traced_function_of_many_names(tmp_path):
    count = 60
    descs = [tk.TensorDesc((f"n{i}", 2)) for i in range(count)]
    program = tk.jit(lambda parts: (total := sum(parts)) * total.shape[0]).compile(descs)
    program.save(tmp_path / "traced.kiln")
    again = tk.compile(tmp_path / "traced.kiln")
    for rows in lengths(count):
        inputs = [whole(n, 2, seed=i) for i, n in enumerate(rows)]
        for each in (program, again):
            assert_same(each(*inputs).numpy(), sum(inputs) * len(sum(inputs)))
