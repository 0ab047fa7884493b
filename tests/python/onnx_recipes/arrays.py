"""Recipes for the operators on elements, axes, shapes and indices."""

import math

import numpy as np

from onnx_recipes.choices import Data, recipe, replaced

# Each element


@recipe(
    "Abs Asinh Atan BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish",
    "Identity IsInf IsNaN LeakyRelu Mish Neg NonZero Not Relu Round Selu Shrink Sigmoid Sign Sin Sinh Size",
    "Softplus Softsign Swish Tanh ThresholdedRelu",
)
def _(r):
    named = {name: r.pick(None, 1.0, 2.0) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    return [Data(r.shape())], {**named, "approximate": r.maybe("tanh"), "detect_negative": r.flag()}


recipe("Acos Asin Atanh Tan")(lambda r: ([Data(r.shape(), -0.75, 0.75)], {}))
recipe("Acosh Log Log1p Reciprocal Sqrt")(lambda r: ([Data(r.shape(), 1, 9)], {}))
recipe("GeGLU SwiGLU")(lambda r: ([Data(r.shape(1))] * 2, {"alpha": r.maybe(2.0)}))


def operands(r, shape):
    if r.version < 7:
        return shape, shape
    return r.pick((shape, r.narrowed(shape)), (r.narrowed(shape), r.narrowed(shape)))


@recipe(
    "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Xor"
)
def _(r):
    return [Data(shape) for shape in operands(r, r.shape())], {}


@recipe("BitShift Div Mod")
def _(r):
    a, b = operands(r, r.shape())
    fmod = 1 if r.is_float and r.version < 28 else r.flag()
    return [Data(a, -9, 9), Data(b, 1, 5)], {"fmod": fmod, "direction": r.pick("LEFT", "RIGHT")}


@recipe("Pow")
def _(r):
    a, b = operands(r, r.shape())
    return [Data(a, 1, 4), r.array(b, 0, 3)], {}


@recipe("Max Mean Min Sum")
def _(r):
    shape = r.shape()
    return [Data(r.narrowed(shape) if r.version >= 8 else shape) for _ in range(r.randint(1, 3))], {}


@recipe("Where")
def _(r):
    shape = r.shape()
    return [Data(r.narrowed(shape)) for _ in range(3)], {}


recipe("PRelu")(
    lambda r: ([Data(shape := r.shape(1)), Data(r.narrowed(shape) if r.version > 6 else (1,))], {})
)
recipe("Clip")(lambda r: ([Data(r.shape())], {"min": r.pick(None, 0.0, 2.0), "max": r.maybe(1.0)}))
recipe("Dropout")(lambda r: ([Data(r.shape())], {"ratio": r.maybe(0.5), "is_test": 1, "outputs": 1}))

# Along axes


@recipe(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum",
    "ReduceSumSquare",
)
def _(r):
    shape = tuple(min(size, 2 * r.scale) for size in r.shape(1, 3, empty=False))
    named = {"axes": r.maybe(r.axes(len(shape))), "keepdims": r.flag(), "noop_with_empty_axes": r.flag()}
    return [Data(shape, 1, 1.75 if r.is_float else 2)], named


@recipe("ArgMax ArgMin Hardmax LogCumSumExp LogSoftmax LpNormalization Softmax")
def _(r):
    shape = r.shape(2, empty=False)
    named = {"axis": r.maybe(r.axis(len(shape))), "keepdims": r.flag(), "select_last_index": r.flag()}
    return [Data(shape)], {**named, "p": r.pick(None, 1, 2)}


@recipe("CumProd CumSum")
def _(r):
    shape = r.shape(1, 3)
    return [Data(shape, 1, 2)], {"axis": r.axis(len(shape)), "exclusive": r.flag(), "reverse": r.flag()}


@recipe("TopK")
def _(r):
    shape = r.shape(1, 3, empty=False)
    axis = r.axis(len(shape))
    shape = replaced(shape, axis, r.pick(1, 5, 70) * r.scale)
    k = r.randint(1, min(shape[axis], 7))
    return [Data(shape)], {"axis": axis, "k": k, "K": [k], "largest": r.flag()}


@recipe("Unique")
def _(r):
    shape = r.shape(1, 3, empty=False)
    return [r.array(shape, 0, 2)], {"axis": r.maybe(r.axis(len(shape))), "sorted": r.flag()}


@recipe("Compress")
def _(r):
    shape = r.shape(1, 3)
    axis = r.maybe(r.axis(len(shape)))
    length = math.prod(shape) if axis is None else shape[axis]
    return [Data(shape), Data((r.pick(length, length // 2),))], {"axis": axis}


# Shapes and views

recipe("Shape")(
    lambda r: ([Data(r.shape())], {"start": r.maybe(r.randint(-5, 5)), "end": r.maybe(r.randint(-5, 5))})
)
recipe("Flatten")(
    lambda r: ([Data(shape := r.shape(1))], {"axis": r.pick(None, len(shape), r.axis(len(shape)))})
)
recipe("Transpose")(lambda r: ([Data(s := r.shape(1))], {"perm": r.maybe(r.sample(range(len(s)), len(s)))}))
recipe("Tile")(lambda r: ([Data(shape := r.shape(1))], {"repeats": r.each(len(shape), 0, 3)}))
recipe("Expand")(lambda r: ([Data(r.narrowed(shape := r.shape(1)))], {"shape": list(r.narrowed(shape))}))
recipe("Trilu")(lambda r: ([Data(r.shape(2))], {"k": r.maybe(r.randint(-4, 4)), "upper": r.flag()}))
recipe("EyeLike")(lambda r: ([Data(r.shape(2, 2))], {"k": r.maybe(r.randint(-3, 3)), "dtype": r.maybe(1)}))
recipe("ConstantOfShape")(lambda r: ([], {"input": list(r.shape())}))
recipe("Range")(
    lambda r: (
        [],
        {"start": r.randint(-4, 4), "limit": r.randint(-9, 9) * r.scale, "delta": r.pick(-3, -1, 1, 2)},
    )
)


@recipe("Reshape")
def _(r):
    shape = r.shape(1, empty=False)
    target = [*r.sample(shape, len(shape)), 1]
    target[r.randrange(len(target))] = -1
    return [Data(shape)], {
        "shape": [0 if new == old else new for new, old in zip(target, (*shape, 0), strict=True)]
    }


@recipe("Squeeze")
def _(r):
    shape = r.shape(1)
    axes = r.axes(len(shape))
    for axis in axes:
        shape = replaced(shape, axis, 1)
    return [Data(shape)], {"axes": r.maybe(axes)}


@recipe("Unsqueeze")
def _(r):
    rank = r.randint(1, 5)
    axes = r.axes(rank)
    return [Data(r.shape(rank - len(axes), rank - len(axes)))], {"axes": axes}


@recipe("Concat")
def _(r):
    shape = r.shape(1)
    axis = r.axis(len(shape))
    return [Data(replaced(shape, axis, size)) for size in r.shape(1)], {"axis": axis}


@recipe("Split")
def _(r):
    shape, parts = r.shape(1), r.shape(1)
    axis = r.axis(len(shape))
    named = {"axis": axis, "outputs": len(parts)}
    if r.flag():
        return [Data(replaced(shape, axis, sum(parts)))], {**named, "split": list(parts)}
    size = 4 * len(parts) - (r.randint(0, min(len(parts) - 1, 3)) if r.version >= 18 else 0)
    return [Data(replaced(shape, axis, size))], {**named, "num_outputs": len(parts)}


@recipe("Slice")
def _(r):
    shape = r.shape(1)
    axes = r.axes(len(shape))
    starts = r.sizes(len(axes), -1, 4)
    ends = [r.pick(r.randint(-6, 6), 99, -99) * r.scale for _ in axes]
    steps = r.maybe([r.pick(-3, -1, 1, 2) for _ in axes])
    return [Data(shape)], {"starts": starts, "ends": ends, "axes": axes, "steps": steps}


@recipe("Pad")
def _(r):
    shape = tuple(size + 3 for size in r.shape(1, 3))
    mode = r.pick(None, "constant", "edge", "reflect", "wrap" if r.version >= 19 else None)
    axes = r.maybe(r.axes(len(shape))) if r.version >= 18 else None
    pads = r.each(2 * len(axes or shape), -1 if mode is None else 0, 2)
    return [Data(shape)], {
        "mode": mode,
        "pads": pads,
        "axes": axes,
        "value": 1.0,
        "constant_value": r.maybe(1),
    }


@recipe("CenterCropPad")
def _(r):
    shape = r.shape(1, empty=False)
    axes = r.maybe(r.axes(len(shape)))
    return [Data(shape)], {"axes": axes, "shape": r.sizes(len(axes or shape), 1, 7)}


@recipe("DepthToSpace SpaceToDepth")
def _(r):
    block, (n, c, h, w) = r.randint(1, 3), r.sizes(4, 1, 2)
    shape = (n, c * block * block, h * block, w * block)
    return [Data(shape)], {"blocksize": block, "mode": r.pick(None, "DCR", "CRD")}


# Indices that are data


def indices(r, shape, size):
    return r.array(shape, -size if r.version >= 11 else 0, size - 1)


@recipe("Gather")
def _(r):
    shape = r.shape(1, 3, empty=False)
    axis = r.axis(len(shape))
    return [Data(shape), indices(r, r.shape(0, 2), shape[axis])], {"axis": axis}


@recipe("GatherElements")
def _(r):
    shape = r.shape(1, 3, empty=False)
    axis = r.axis(len(shape))
    return [Data(shape), indices(r, replaced(shape, axis, r.randint(0, 6) * r.scale), shape[axis])], {
        "axis": axis
    }


def index_tuples(r, outer, sizes):
    return np.stack([indices(r, outer, size) for size in sizes], -1)


@recipe("GatherND")
def _(r):
    shape = r.shape(2, empty=False)
    batch = r.randint(0, 1) if r.version >= 12 else 0
    sizes = shape[batch : r.randint(batch + 1, len(shape))]
    return [Data(shape), index_tuples(r, shape[:batch] + r.shape(1, 2, False), sizes)], {"batch_dims": batch}


def reduction(r):
    kinds = {"none": 9, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    undefined = {"b": ["mean"], "c": ["max", "min", "mean"]}.get(r.kind, [])
    return r.choice([name for name, since in kinds.items() if r.version >= since and name not in undefined])


@recipe("Scatter ScatterElements")
def _(r):
    shape = r.shape(1, 3, empty=False)
    axis = r.axis(len(shape))
    where = indices(
        r, replaced([r.randint(1, size) for size in shape], axis, r.randint(0, 4) * r.scale), shape[axis]
    )
    return [Data(shape), where, Data(where.shape, 0, 2)], {"axis": axis, "reduction": reduction(r)}


@recipe("ScatterND")
def _(r):
    shape, outer = r.shape(1, 3, empty=False), tuple(r.sizes(r.randint(1, 2), 1, 3))
    depth = r.randint(1, len(shape))
    updates = Data(outer + shape[depth:], 0, 2)
    return [Data(shape), index_tuples(r, outer, shape[:depth]), updates], {"reduction": reduction(r)}


@recipe("TensorScatter")
def _(r):
    n, heads, length, width = r.sizes(4, 1, 3)
    inputs = [
        Data((n, heads, 6 * r.scale, width)),
        Data((n, heads, length, width)),
        r.maybe(r.array((n,), 0, 3)),
    ]
    return inputs, {"mode": r.maybe("circular")}


@recipe("OneHot")
def _(r):
    shape = r.shape(1, 3, empty=False)
    return [r.array(shape, 0, 5)], {"depth": 4, "values": [0, 1], "axis": r.maybe(r.axis(len(shape) + 1))}


@recipe("ReverseSequence")
def _(r):
    shape, time = r.shape(2, empty=False), r.randint(0, 1)
    return [Data(shape), r.array((shape[1 - time],), 1, shape[time])], {
        "time_axis": time,
        "batch_axis": 1 - time,
    }


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _(r):
    n, classes, *rest = r.shape(2, empty=False)
    labels = r.array((n, *rest), 0, classes - 1)
    named = {
        "reduction": r.pick(None, "none", "sum"),
        "ignore_index": r.maybe(1) if (labels != 1).any() else None,
    }
    return [Data((n, classes, *rest), 0, 3), labels, r.maybe(Data((classes,), 1, 2))], named
