"""No formula reads outside a tensor, and one that is safe pays nothing for that."""

import itertools
import operator
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reports import launches

from tensorkiln import te

n, m = te.var("n"), te.var("m")
a, b = te.placeholder((n,), name="a"), te.placeholder((m,), name="b")
ten = te.placeholder((10,), name="ten")
data = te.placeholder((n,), "int64", name="data")
flat = te.placeholder((n * m,), name="flat")
grid = te.placeholder((n, m), name="grid")


@pytest.mark.parametrize(
    ("shape", "element"),
    [
        (n, lambda i: a[n - 1 - i] + a[i // 2] + a[0]),
        (n, lambda i: a[te.min(te.max(i - 3, 0), n - 1)]),
        (n, lambda i: a[(i + 1) % n]),
        (n, lambda i: a[te.abs(i - n + 1)]),
        (n - 2, lambda i: a[i + 2]),
        (te.max(n - 2, 0), lambda i: a[i + 2]),
        ((n // 2, 2), lambda i, k: a[i * 2 + k]),
        (((n - 3) // 2 + 1, 3), lambda i, k: a[i * 2 + k]),
        (n * m, lambda i: grid[i // m, i % m]),
        ((n, m), lambda i, j: flat[i * m + j]),
        (n + m, lambda i: te.if_then_else(i < n, a[i], b[i - n])),
        (n, lambda i: te.if_then_else(i == 0, 0, a[i - 1])),
        (n, lambda i: te.if_then_else(i != n - 1, a[i + 1], 0)),
        (n + 2, lambda i: te.if_then_else(te.any(i < 1, i > n), 0, a[i - 1])),
        (n + 2, lambda i: te.if_then_else((i >= 1) & ~(i > n), a[i - 1], 0)),
        (n + 1, lambda i: te.if_then_else(i > 0, te.if_then_else(a[i - 1] > 0, a[i - 1], 1), 0)),
        (2 * n + 3, lambda i: te.if_then_else(te.all(i > 0, i <= 2 * n), a[(i - 1) // 2], 0)),
        (
            (n, 3),
            lambda i, k: te.if_then_else(
                te.all(2 * i + 2 * k >= 1, 2 * i + 2 * k <= n), a[2 * i + 2 * k - 1], 0
            ),
        ),
        (
            (n + 2, m + 2),
            lambda i, j: te.if_then_else(te.all(i > 0, i <= n, j > 0, j <= m), flat[(i - 1) * m + j - 1], 0),
        ),
        (n, lambda i: a[te.if_then_else(i > 0, i - 1, 0)]),
        (n, lambda i: ten[te.min(te.max(data[i], 0), 9)] + ten[data[i] % 10] + ten[data[i] & 7]),
        (40, lambda i: te.if_then_else(te.any(i < 4, i == 9), ten[i], 0)),
    ],
)
def test_safe_reads_have_no_check(shape, element):
    assert "checked" not in str(te.compute(shape, element))


@pytest.mark.parametrize(
    ("shape", "element", "text"),
    [
        (
            n,
            lambda i: a[i + 1],
            r"'y' reads 'a' out of range: the index on axis 0 is i \+ 1, which reaches n",
        ),
        (n, lambda i: a[i - 1], "reaches -1"),
        (1, lambda i: ten[-1], r"is -1, but 'ten' is f32\[10\]"),
        (5, lambda i: ten[i * i], "reaches 16"),
        (30, lambda i: ten[i % 11], "reaches 10"),
        (10, lambda i: te.Select(i > 0, ten[i - 1], 0), "reaches -1"),
        (12, lambda i: te.if_then_else(i <= 10, ten[i], 0), "reaches 10"),
    ],
)
def test_provable_escapes_fail_to_build(shape, element, text):
    y = te.compute(shape, element, name="y")
    with pytest.raises(IndexError, match=text):
        te.build([a, ten], y)


def test_an_index_that_may_wrap_is_refused():
    y = te.compute(10000, lambda i: ten[te.min(i**5, 9)])
    with pytest.raises(OverflowError, match="may overflow int64"):
        te.build(ten, y)


def test_sizes_are_checked_once_for_a_run():
    y = te.compute(n, lambda i: a[i] + b[i * i], name="y")
    assert "checked" not in str(y)
    program = te.build([a, b], y)
    assert program(np.float32([0, 0, 0]), np.float32([0, 1, 2, 3, 4])).tolist() == [0, 1, 4]
    assert program(np.float32([]), np.float32([])).tolist() == []
    with pytest.raises(IndexError, match=r"is i\*i, which reaches 4, but 'b' is f32\[4\]"):
        program(np.float32([0, 0, 0]), np.float32([0, 1, 2, 3]))


def test_data_is_checked_only_where_it_is_used():
    program = te.build([data, ten], te.compute(n, lambda i: te.if_then_else(data[i] < 0, -1, ten[data[i]])))
    x = np.arange(10, dtype=np.float32)
    assert program(np.int64([3, -(2**62), 9]), x).tolist() == [3, -1, 9]
    with pytest.raises(IndexError, match="index 10 is out of range for axis 0 of 'ten'"):
        program(np.int64([3, 10]), x)


def test_a_condition_does_not_reach_an_inner_use_of_its_axis():
    k = te.reduce_axis((0, 20))
    y = te.compute((), lambda: te.sum(te.if_then_else(k < 10, te.sum(ten[k], axis=k), 0), axis=k))
    with pytest.raises(IndexError):
        te.build(ten, y)(np.zeros(10, np.float32))


def test_nested_choices_over_a_shared_read_build_quickly():
    def element(i):
        value = b[i]
        for step in range(60):
            value = te.if_then_else(i % 61 > step, value + 1, -value)
        return value

    assert te.compute(n, element).shape == (n,)


@pytest.mark.parametrize("stage", [False, True])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_padded_convolution_is_one_contraction(stage, symbolic):
    batch, height, width = (te.var("N"), te.var("H"), te.var("W")) if symbolic else (2, 9, 11)
    x, w = te.placeholder((batch, 16, height, width)), te.placeholder((24, 16, 3, 3))

    def padded(i, c, y, z):
        inside = te.all(y >= 1, y < height + 1, z >= 1, z < width + 1)
        return te.if_then_else(inside, x[i, c, y - 1, z - 1], 0)

    read = te.compute((batch, 16, height + 2, width + 2), padded) if stage else padded
    c, r, s = te.reduce_axis((0, 16)), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    out = te.compute(
        (batch, 24, height, width),
        lambda i, f, y, z: te.sum(read(i, c, y + r, z + s) * w[f, c, r, s], axis=[c, r, s]),
    )
    program = te.build([x, w], out)
    assert len(launches(program, "contraction")) == 1

    rng = np.random.default_rng(0)
    image, weights = rng.random((2, 16, 9, 11), np.float32), rng.random((24, 16, 3, 3), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    assert_allclose(
        program(image, weights).numpy(), np.einsum("ncyxrs,fcrs->nfyx", windows, weights), rtol=1e-5
    )


class Symbolic:
    """The operations of a random formula, as tensor expressions."""

    min, max, all, any = te.min, te.max, te.all, te.any

    @staticmethod
    def read(tensor, *indices):
        return tensor[indices]

    @staticmethod
    def choose(condition, first, second):
        return te.if_then_else(condition, first(), second())

    @staticmethod
    def divide(function, x, y):
        return 0 if isinstance(y, int) and y == 0 else function(x, y)

    @staticmethod
    def sum(low, high, term):
        k = te.reduce_axis((low, high))
        return te.sum(term(k), axis=k)


class Plain:
    """The same, on Python's numbers."""

    min, max, all, any = min, max, operator.and_, operator.or_

    @staticmethod
    def read(array, *indices):
        if min(indices) < 0:
            raise IndexError
        return array[indices].item()

    @staticmethod
    def choose(condition, first, second):
        return first() if condition else second()

    @staticmethod
    def divide(function, x, y):
        return function(x, y) if y else 0

    @staticmethod
    def sum(low, high, term):
        return sum(term(k) for k in range(low, high))


class Formula:
    """Each method gives a function of an environment: (operations, tensors, indices in scope)."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def size(self):
        tensor, axis = self.random.choice([(0, 0), (1, 0), (1, 1)])
        return lambda o, t, v: t[tensor].shape[axis]

    def index(self, depth):
        choice, number = self.random.random(), self.random.randint(-1, 3)
        if depth == 0 or choice < 0.3:
            if choice > 0.9:
                return self.size()
            return (lambda o, t, v: number) if choice < 0.04 else (lambda o, t, v: v[number % len(v)])
        x, y, size = self.index(depth - 1), self.index(depth - 1), self.size()
        test = self.condition(depth - 1)
        return self.random.choice(
            [
                lambda *e: x(*e) + number,
                lambda *e: x(*e) + y(*e),
                lambda *e: x(*e) - y(*e),
                lambda *e: x(*e) * y(*e),
                lambda *e: x(*e) * 2 + number,
                lambda *e: size(*e) - 1 - x(*e),
                lambda *e: x(*e) // (number + 3),
                lambda *e: x(*e) % (number + 3),
                lambda *e: e[0].divide(operator.mod, x(*e), size(*e)),
                lambda *e: e[0].divide(operator.floordiv, x(*e), size(*e) + number),
                lambda *e: e[0].min(e[0].max(x(*e), 0), size(*e) - 1),
                lambda *e: e[0].choose(test(*e), lambda: x(*e), lambda: y(*e)),
                lambda *e: e[0].read(e[1][2], x(*e) % 4),
            ]
        )

    def condition(self, depth):
        if depth > 0 and self.random.random() < 0.3:
            p, q, join = (
                self.condition(depth - 1),
                self.condition(depth - 1),
                self.random.choice(["all", "any"]),
            )
            return lambda *e: getattr(e[0], join)(p(*e), q(*e))
        x, y = self.index(depth), self.index(0)
        compare = self.random.choice([operator.lt, operator.le, operator.gt, operator.eq, operator.ne])
        return lambda *e: compare(x(*e), y(*e))

    def read(self):
        """Mostly guarded, by bounds that are sometimes off by one."""
        tensor = self.random.randrange(2)
        indices = [self.index(self.random.randrange(3)) for _ in range(tensor + 1)]
        slack = [self.random.choices([0, 1, 99], [12, 1, 1], k=2) for _ in indices]

        def value(o, t, v):
            at, inside = [index(o, t, v) for index in indices], True
            for i, size, (below, above) in zip(at, t[tensor].shape, slack, strict=True):
                inside = o.all(inside, o.all(i >= -below, i < size + above))
            return o.choose(inside, lambda: o.read(t[tensor], *at), lambda: 0.0)

        if self.random.random() < 0.8:
            return value
        return lambda o, t, v: o.read(t[tensor], *[index(o, t, v) for index in indices])

    def value(self, depth):
        if depth == 0:
            return self.read()
        x, y, test = self.value(depth - 1), self.value(self.random.randrange(depth)), self.condition(1)
        low, high = self.random.randint(-1, 1), self.random.choice([self.size(), self.index(0), lambda *e: 3])
        return self.random.choice(
            [
                lambda *e: x(*e) + y(*e),
                lambda *e: e[0].choose(test(*e), lambda: x(*e), lambda: y(*e)),
                lambda o, t, v: o.sum(low, high(o, t, v), lambda k: x(o, t, (k, *v))),
                lambda o, t, v: o.sum(low, high(o, t, v), lambda k: x(o, t, (k, *v)) * y(o, t, (*v, k))),
            ]
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORKILN_FORMULAS", "60"))))
def test_random_formulas_agree_with_loops(seed):
    formula, rng = Formula(seed), np.random.default_rng(seed)
    value, shape = formula.value(seed % 3), [formula.size() for _ in range(1 + seed % 5 // 3)]
    fixed = seed % 2 == 0

    def sample():
        p, q, r = rng.choice([0, 1, 2, 3, 5, 9, 17], 3).tolist()
        return [rng.integers(1, 9, s).astype(np.float32) for s in [(p,), (q, r)]] + [rng.integers(-1, 5, 4)]

    samples = [sample() for _ in range(1 if fixed else 6)]
    tensors = [
        te.placeholder(x.shape if fixed or x.dtype == np.int64 else [te.var() for _ in x.shape], x.dtype)
        for x in samples[0]
    ]
    result = te.compute([size(None, tensors, ()) for size in shape], lambda *i: value(Symbolic, tensors, i))
    try:
        program = te.build(tensors, result)
    except IndexError:
        program = None

    for arrays in samples:
        sizes = [size(None, arrays, ()) for size in shape]
        try:
            expected = [value(Plain, arrays, i) for i in itertools.product(*map(range, sizes))]
        except IndexError:
            if program is not None:
                with pytest.raises(IndexError):
                    program(*arrays)
            continue
        # With symbolic sizes, a read that escapes whenever it happens is refused though some sizes skip it.
        assert program is not None or not fixed, result
        if program is not None:
            assert_allclose(program(*arrays).numpy().ravel(), expected, rtol=1e-6, err_msg=str(result))
