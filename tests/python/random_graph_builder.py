"""An ONNX graph that is evaluated by `onnx.reference` as it is built, on a few sets of inputs at once.

Each value carries a bound on how far rounding may move it. Most bounds are 0, because the numbers are small
multiples of a quarter, so most results are compared exactly. An operator that would magnify an error, such as
a comparison or a division, takes exact values only. A node that breaks such a rule, or that the reference
refuses, is left out.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OPSET = 19
LARGEST_TENSOR = 20_000
LARGEST_MAGNITUDE = 1e4  # Below float16's, so that no order of summing overflows.

# These give elements of their inputs, unchanged but for the sign.
MOVING = {
    *("Abs", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Neg"),
    *("Pad", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
# These do too, but may give either of +0 and -0.
CHOOSING = {"Clip", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu"}
# These have a slope of at most 2.
GENTLE = {"Cos", "Erf", "HardSigmoid", "LeakyRelu", "Sigmoid", "Sin", "Softmax", "Tanh"}
SUMMING = {"AveragePool", "CumSum", "GlobalAveragePool", "Mean", "ReduceMean", "ReduceSum", "Sum"}
CONTRACTING = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
# These take exact values, and round their results by a few units.
STEEP = {"Exp", "Log", "Pow"}


class Unsuitable(Exception):
    """The node would be invalid, too large, or have no single right answer."""


@dataclass(eq=False)
class Value:
    name: str
    trials: list[np.ndarray]
    error: float = 0.0
    signed_zeros: bool = True
    """Whether every implementation gives each zero the same sign."""
    unrounded: list[np.ndarray] | None = None
    """A float16 result, in the float32 that it stays in between operators."""

    @property
    def as_read(self):
        """The trials, as an operator reads them."""
        return self.unrounded or [a.astype(np.float32) if a.dtype == np.float16 else a for a in self.trials]

    @property
    def dtype(self):
        return self.trials[0].dtype

    @property
    def rank(self):
        return self.trials[0].ndim

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    def size(self, axis):
        """None if it differs from one trial to another."""
        sizes = {array.shape[axis] for array in self.trials}
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def magnitude(self):
        finite = (np.abs(array[np.isfinite(array)].astype(np.float64)) for array in self.trials)
        return max(float(part.max(initial=0)) for part in finite)

    def has(self, test):
        return any(test(array).any() for array in self.trials)


def terms_in(op, inputs, result):
    """At least as many as any one element of the result sums."""
    if op in ("Sum", "Mean"):
        return len(inputs)
    if op in ("Conv", "ConvTranspose"):
        return inputs[1].trials[0].size + 1
    if op in ("AveragePool", "CumSum") or op in CONTRACTING:
        return max(9, *(size for array in inputs[0].trials for size in array.shape)) + 1
    return max(x.size // max(y.size, 1) for x, y in zip(inputs[0].trials, result.trials, strict=True))


def product_is_exact(inputs, result):
    """If not, fusing it with an addition changes the sum."""
    trials = zip(inputs[0].as_read, inputs[1].as_read, result.as_read, strict=True)
    short = all(np.array_equal(a, a.astype(np.float32), equal_nan=True) for x in inputs for a in x.trials)
    return short and all(np.array_equal(a.astype(np.float64) * b, c, equal_nan=True) for a, b, c in trials)


def error_of(op, inputs, result):
    """The bound for a floating-point result."""
    errors = [x.error for x in inputs]
    unit = float(np.finfo(result.dtype).eps)
    rounding = 8 * unit * max(result.magnitude, float(np.finfo(result.dtype).tiny))
    if op in MOVING | CHOOSING:
        return max(errors)
    if op in ("Add", "Sub", "Cast"):
        return sum(errors) + rounding if any(errors) else 0
    if op == "Softmax":
        return 2 * errors[0] + unit * (16 + max(max(array.shape) for array in result.trials))
    if op in GENTLE:
        # The reference computes Erf in float32 for every type.
        return 2 * errors[0] + rounding + 4 * max(unit, 1.2e-7 if op == "Erf" else 0)
    if op in SUMMING:
        terms = terms_in(op, inputs, result)
        return terms * (max(errors) + (terms + 4) * unit * max(x.magnitude for x in inputs))
    if op == "Mul" or op in CONTRACTING:
        a, b = inputs[:2]
        if (a.error and b.has(np.isinf)) or (b.error and a.has(np.isinf)):
            raise Unsuitable
        if op == "Mul" and not any(errors) and product_is_exact(inputs, result):
            return 0
        terms = 1 if op == "Mul" else terms_in(op, inputs, result)
        size = a.magnitude * b.magnitude + sum(x.magnitude for x in inputs[2:])
        if terms * size > LARGEST_MAGNITUDE and result.dtype == np.float16:
            raise Unsuitable
        carried = a.error * (b.magnitude + b.error) + b.error * a.magnitude + sum(errors[2:])
        # A narrow float is summed in float32, and the reference is given float64 or wider.
        return 2 * terms * (carried + terms * min(unit, 1.2e-7) * size) + rounding
    if any(errors):
        raise Unsuitable
    if op == "Div" and not all(np.isin(abs(a), 2.0 ** np.arange(-4, 5)).all() for a in inputs[1].trials):
        return 0 if not result.magnitude else rounding
    return rounding if op in STEEP else 0


class Builder:
    def __init__(self, rng, bindings):
        self.rng = rng
        self.bindings = bindings
        """For each trial, the value of each named size."""
        self.nodes, self.initializers, self.inputs, self.values = [], [], {}, []
        self.specials = rng.random() < 0.5
        self._names = 0

    def pick(self, options):
        if not len(options):
            raise Unsuitable
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def numbers(self, shape, dtype, specials=False):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.array(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            array = np.array(self.rng.integers(-12, 13, shape) / 4, dtype)
            edges = [np.nan, np.inf, -np.inf, -0.0, -0.0, 0.0]
        else:
            array = np.array(self.rng.integers(-9 if dtype.kind == "i" else 0, 10, shape), dtype)
            edges = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 2 + 2, 0]
        if specials:
            spots = self.rng.random(shape) < self.pick([0.01, 0.05, 0.3])
            array = np.where(spots, self.rng.choice(np.array(edges, dtype), shape), array)
        return array

    def input(self, shape, dtype):
        """A size is an integer or a name."""
        shapes = [[binding.get(size, size) for size in shape] for binding in self.bindings]
        # The first trial has ordinary numbers, which a NaN cannot hide.
        trials = [self.numbers(sizes, dtype, self.specials and i > 0) for i, sizes in enumerate(shapes)]
        value = Value(self._name("x"), trials)
        self.inputs[value] = shape
        self.values.append(value)
        return value

    def constant(self, data, dtype=np.int64):
        array = np.array(data, dtype)
        value = Value(self._name("c"), [array] * len(self.bindings))
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [self._name("v") for _ in range(outputs)]
        node = helper.make_node(op, [x.name for x in inputs], names, **attributes)
        trials = zip(*self._evaluate(node, {x.name: x.trials for x in inputs}), strict=True)
        results = [Value(name, list(arrays)) for name, arrays in zip(names, trials, strict=True)]
        if any(x.dtype == np.float16 for x in inputs):
            trials = zip(*self._evaluate(node, {x.name: x.as_read for x in inputs}), strict=True)
            for result, arrays in zip(results, trials, strict=True):
                result.trials = [array.astype(result.dtype) for array in arrays]
                if result.dtype == np.float16:
                    result.unrounded = [array.astype(np.float32) for array in arrays]
        for result in results:
            self._bound(op, inputs, result)
        self.nodes.append(node)
        self.values += results
        return results if outputs > 1 else results[0]

    def model(self, outputs):
        def declare(value, shape):
            return helper.make_tensor_value_info(
                value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape
            )

        graph = helper.make_graph(
            self.nodes,
            "random",
            [declare(value, shape) for value, shape in self.inputs.items()],
            [declare(value, [None] * value.rank) for value in outputs],
            self.initializers,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9)

    def _name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def _evaluate(self, node, operands):
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        dtype = operands[node.input[0]][0].dtype
        widen = dtype.kind == "f" and node.op_type in SUMMING | CONTRACTING | GENTLE
        # np.dot gives float64 to BLAS, which skips a product by a lone 0, and so loses a NaN.
        wide = np.longdouble if node.op_type in ("Gemm", "MatMul") else np.float64
        for trial in range(len(self.bindings)):
            feeds = {name: trials[trial] for name, trials in operands.items()}
            if widen:
                feeds = {name: x.astype(wide) if x.dtype.kind == "f" else x for name, x in feeds.items()}
            try:
                arrays = [np.asarray(array) for array in evaluator.run(None, feeds)]
            except Exception as error:
                raise Unsuitable from error
            if any(array.size > LARGEST_TENSOR or array.ndim > 6 for array in arrays):
                raise Unsuitable
            yield [array.astype(dtype) for array in arrays] if widen else arrays

    @staticmethod
    def _bound(op, inputs, result):
        if len({array.ndim for array in result.trials}) > 1:
            raise Unsuitable
        if not result.is_float:
            if op != "Shape" and any(x.error for x in inputs):
                raise Unsuitable
            return
        if op in ("Div", "Pow", "Reciprocal") and any(
            not x.signed_zeros and x.has(lambda array: array == 0) for x in inputs
        ):
            raise Unsuitable
        result.error = error_of(op, inputs, result)
        loses_sign = op in CHOOSING | SUMMING | CONTRACTING | GENTLE | {"Mod", "Sign"}
        result.signed_zeros = not (result.error or loses_sign) and all(x.signed_zeros for x in inputs)
        is_large = result.magnitude > LARGEST_MAGNITUDE
        if result.error > 0.05 * max(result.magnitude, 1) or (is_large and op not in MOVING | {"Cast"}):
            raise Unsuitable


def assert_matches(actual, value, trial):
    expected = value.trials[trial]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), value.name
    if value.error:
        wide = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=0, atol=value.error, err_msg=value.name)
        return
    np.testing.assert_array_equal(actual, expected, err_msg=value.name)
    if value.is_float and value.signed_zeros:
        zeros = expected == 0
        signs = np.signbit(actual[zeros]), np.signbit(expected[zeros])
        np.testing.assert_array_equal(*signs, err_msg=f"the signs of the zeros in {value.name}")


def describe(model):
    return onnx.printer.to_text(model)
