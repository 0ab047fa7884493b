"""For each operator of ONNX's default domain, a way to make up a valid use of it.

A recipe gives the leading inputs as a list, and the rest by name. A name becomes an attribute or an input,
whichever the version being tried has, and is dropped if it has neither. `None` leaves something out.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

RECIPES = {}


def recipe(*names):
    return lambda function: RECIPES.update(dict.fromkeys(" ".join(names).split(), function))


@dataclass
class Data:
    """Quarters from `low` to `high`, or whole numbers for an integer type."""

    shape: tuple
    low: float = -3
    high: float = 3


class Choices(random.Random):
    """A source of choices, which knows what it is choosing for."""

    operator = ""
    version = 0
    is_float = True
    kind = "f"

    def pick(self, *options):
        return self.choice(options)

    def maybe(self, value):
        return self.pick(value, None)

    def flag(self):
        return self.pick(0, 1, None)

    def shape(self, least=0, most=4, empty=True):
        sizes = [0] * empty + [1, 1, 2, 2, 3, 3, 4, 5, 9]
        return tuple(self.choice(sizes) for _ in range(self.randint(least, most)))

    def axis(self, rank):
        return self.randrange(-rank if self.version >= 11 else 0, rank)

    def axes(self, rank):
        chosen = self.sample(range(rank), self.randint(min(1, rank), rank))
        return [axis - rank * self.pick(0, int(self.version >= 11)) for axis in chosen]

    def each(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def array(self, shape, low, high):
        return np.reshape(np.array(self.each(math.prod(shape), low, high), np.int64), shape)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.pick(size, size, 1) for size in shape[self.randint(0, len(shape)) :])


def replaced(shape, axis, size):
    return tuple(size if k == axis % len(shape) else old for k, old in enumerate(shape))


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
    shape = tuple(min(size, 2) for size in r.shape(1, 3, empty=False))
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
    shape = replaced(shape, axis, r.pick(1, 5, 70))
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
    lambda r: ([], {"start": r.randint(-4, 4), "limit": r.randint(-9, 9), "delta": r.pick(-3, -1, 1, 2)})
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
    starts = r.each(len(axes), -1, 4)
    ends = [r.pick(r.randint(-6, 6), 99, -99) for _ in axes]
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
    return [Data(shape)], {"axes": axes, "shape": r.each(len(axes or shape), 1, 7)}


@recipe("DepthToSpace SpaceToDepth")
def _(r):
    block, (n, c, h, w) = r.randint(1, 3), r.each(4, 1, 2)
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
    return [Data(shape), indices(r, replaced(shape, axis, r.randint(0, 6)), shape[axis])], {"axis": axis}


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
    where = indices(r, replaced([r.randint(1, size) for size in shape], axis, r.randint(0, 4)), shape[axis])
    return [Data(shape), where, Data(where.shape, 0, 2)], {"axis": axis, "reduction": reduction(r)}


@recipe("ScatterND")
def _(r):
    shape, outer = r.shape(1, 3, empty=False), tuple(r.each(r.randint(1, 2), 1, 3))
    depth = r.randint(1, len(shape))
    updates = Data(outer + shape[depth:], 0, 2)
    return [Data(shape), index_tuples(r, outer, shape[:depth]), updates], {"reduction": reduction(r)}


@recipe("TensorScatter")
def _(r):
    n, heads, length, width = r.each(4, 1, 3)
    inputs = [Data((n, heads, 6, width)), Data((n, heads, length, width)), r.maybe(r.array((n,), 0, 3))]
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


# Products


@recipe("MatMul")
def _(r):
    batch, (m, k, n) = r.shape(0, 2, empty=False), r.shape(3, 3)
    return [
        Data(r.pick((k,), (*r.narrowed(batch), m, k))),
        Data(r.pick((k,), (*r.narrowed(batch), k, n))),
    ], {}


@recipe("Gemm")
def _(r):
    (m, k, n), a, b = r.shape(3, 3, empty=False), r.flag(), r.flag()
    c = Data(r.narrowed((m, n)) if r.version > 6 else (m, n))
    inputs = [
        Data((k, m) if a else (m, k)),
        Data((n, k) if b else (k, n)),
        r.maybe(c) if r.version >= 11 else c,
    ]
    return inputs, {"transA": a, "transB": b, "alpha": r.maybe(2.0), "beta": r.maybe(3.0)}


@recipe("Einsum")
def _(r):
    equation = r.pick("ij,jk", "ij->ji", "ii->i", "bij,bjk->bik", "i,j->ij", "ijk->j", "ij,ij->")
    sizes = dict(zip("bijk", r.each(4, 1, 3), strict=True))
    terms = equation.split("->")[0].split(",")
    return [Data(tuple(sizes[letter] for letter in term), 0, 2) for term in terms], {"equation": equation}


recipe("Det")(lambda r: ([Data((*r.shape(0, 2, empty=False), *[r.randint(1, 4)] * 2), -1, 1)], {}))


@recipe("Attention")
def _(r):
    n, heads, length, past, width = r.each(5, 1, 3)
    q, new, old = (
        Data((n, 2 * heads, length, width)),
        Data((n, heads, 3, width)),
        Data((n, heads, past, width)),
    )
    cache = r.pick([], [old, old])
    mask = r.maybe(Data((length, 3 + past * bool(cache))))
    named = {"is_causal": r.flag(), "scale": r.maybe(0.25), "outputs": 3 if cache else 1}
    return [q, new, new, mask, *cache], named


@recipe("RotaryEmbedding")
def _(r):
    n, heads, length, half = r.each(4, 1, 3)
    table = Data((5, half), -1, 1)
    return [Data((n, heads, length, 2 * half)), table, table, r.array((n, length), 0, 4)], {
        "interleaved": r.flag()
    }


@recipe("LinearAttention")
def _(r):
    n, length, heads, keys, values = r.each(5, 1, 3)
    rule = r.pick("linear", "gated", "delta", "gated_delta")
    inputs = [Data((n, length, width), -1, 1) for width in (2 * heads * keys, heads * keys, heads * values)]
    inputs.append(r.maybe(Data((n, heads, keys, values))))
    inputs.append(Data((n, length, r.pick(heads, heads * keys)), -1, 0) if "gated" in rule else None)
    inputs.append(Data((n, length, r.pick(1, heads)), 0, 1) if "delta" in rule else None)
    return inputs, {"update_rule": rule, "q_num_heads": 2 * heads, "kv_num_heads": heads}


@recipe("GRU LSTM RNN")
def _(r):
    (length, n, width, hidden), directions = r.each(4, 1, 4), r.randint(1, 2)
    rows = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[r.operator]
    inputs = [Data((length, n, width), -1, 1), *(Data((directions, rows, k), -1, 1) for k in (width, hidden))]
    named = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else r.maybe("reverse")}
    named |= {"B": r.maybe(Data((directions, 2 * rows), -1, 1)), "linear_before_reset": r.flag()}
    return inputs, {**named, "initial_h": r.maybe(Data((directions, n, hidden), -1, 1))}


# Windows and images


def window(r, rank):
    kernel = r.each(rank, 2, 3)
    return {"kernel_shape": kernel, "strides": r.each(rank, 1, 2), "pads": r.each(2 * rank, 0, 1)}


@recipe("AveragePool LpPool MaxPool")
def _(r):
    rank = r.randint(1, 3)
    named = {"ceil_mode": r.flag(), "count_include_pad": r.flag(), "dilations": r.each(rank, 1, 2)}
    if (
        r.version < 7
    ):  # ONNX Runtime starts at 7, and the reference counts the padding that version 1 excludes.
        named["pads"] = None
    return [Data((*r.each(2, 1, 2), *r.each(rank, 5, 7)))], {**window(r, rank), **named, "p": r.maybe(1)}


recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")(lambda r: ([Data(r.shape(3, empty=False))], {}))


@recipe("MaxUnpool")
def _(r):
    shape = (*r.each(2, 1, 2), *r.each(2, 1, 3))
    places = np.reshape(r.sample(range(4 * math.prod(shape)), math.prod(shape)), shape)
    return [Data(shape), places], {"kernel_shape": [2, 2], "strides": [2, 2]}


@recipe("Conv ConvTranspose")
def _(r):
    rank, group, channels = r.randint(1, 3), r.randint(1, 2), r.randint(1, 3)
    named = {**window(r, rank), "group": group, "dilations": r.each(rank, 1, 2)}
    x = Data((r.randint(1, 2), group * channels, *r.each(rank, 5, 6)), -1, 1)
    w = Data((group * channels, channels, *named["kernel_shape"]), -1, 1)
    return [x, w, r.maybe(Data((group * channels,)))], named


@recipe("DeformConv")
def _(r):
    (n, group, offset_group), image = r.each(3, 1, 2), r.each(2, 4, 6)
    named = {**window(r, 2), "group": group, "offset_group": offset_group}
    kernel, strides, pads = named["kernel_shape"], named["strides"], named["pads"]
    places = [(image[k] + pads[k] + pads[k + 2] - kernel[k]) // strides[k] + 1 for k in range(2)]
    taps = offset_group * math.prod(kernel)
    inputs = [Data((n, 2 * group, *image), -1, 1), Data((2, 2, *kernel), -1, 1), Data((n, 2 * taps, *places))]
    return [*inputs, r.maybe(Data((2,))), r.maybe(Data((n, taps, *places), 0, 1))], named


@recipe("CausalConvWithState")
def _(r):
    n, channels, length, taps = r.each(4, 1, 4)
    inputs = [Data((n, channels, length)), Data((channels, 1, taps)), r.maybe(Data((channels,)))]
    return [*inputs, r.maybe(Data((n, channels, taps - 1)))], {"activation": r.maybe("silu")}


@recipe("Col2Im")
def _(r):
    image, block = r.each(2, 3, 5), r.each(2, 1, 3)
    places = math.prod(size - taps + 1 for size, taps in zip(image, block, strict=True))
    return [Data((2, 2 * math.prod(block), places), 0, 2)], {"image_shape": image, "block_shape": block}


@recipe("Resize Upsample")
def _(r):
    scales = [1.0, 1.0, r.pick(1.0, 2.0, 3.0), r.pick(1.5, 2.0)]
    named = {"mode": r.maybe("linear") if r.is_float and r.version > 6 else None, "scales": scales}
    if r.version == 11 or r.version == 12:
        named["roi"] = []
    return [Data((*r.each(2, 1, 2), 3, 4))], {**named, "height_scale": scales[2], "width_scale": scales[3]}


@recipe("GridSample")
def _(r):
    modes = ("bilinear", "bicubic") if r.version < 20 else ("linear", "cubic")
    named = {"mode": r.pick("nearest", *modes) if r.is_float else "nearest", "align_corners": r.flag()}
    inputs = [Data((2, 2, *r.each(2, 2, 5))), Data((2, *r.each(2, 1, 4), 2), -1.5, 1.5)]
    return inputs, {**named, "padding_mode": r.pick(None, "border", "reflection")}


recipe("AffineGrid")(
    lambda r: ([Data((2, 2, 3))], {"size": [2, *r.each(3, 2, 5)], "align_corners": r.flag()})
)


def boxes(r, count):
    corners = r.array((count, 2), -2, 7)
    return np.concatenate([corners, corners + r.array((count, 2), 0, 6)], 1)


@recipe("RoiAlign")
def _(r):
    named = {
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": r.maybe(2),
        "spatial_scale": r.maybe(0.5),
    }
    return [Data((2, 2, 7, 8)), boxes(r, 3) + np.array([0, 0, 1, 1]), r.array((3,), 0, 1)], named


@recipe("MaxRoiPool")
def _(r):
    rois = np.concatenate([r.array((5, 1), 0, 1), boxes(r, 5)], 1)
    return [Data((2, 2, 7, 8)), rois], {
        "pooled_shape": r.each(2, 1, 3),
        "spatial_scale": r.pick(None, 0.5, 2.0),
    }


@recipe("NonMaxSuppression")
def _(r):
    n, classes, count = r.randint(1, 2), r.randint(1, 3), r.randint(1, 30)
    named = {"max_output_boxes_per_class": [r.pick(0, 3, 2**63 - 1)], "iou_threshold": r.maybe([0.25])}
    inputs = [boxes(r, n * count).reshape(n, count, 4), Data((n, classes, count))]
    return inputs, {**named, "score_threshold": r.maybe([0.5]), "center_point_box": r.flag()}


# Normalisation


@recipe("BatchNormalization GroupNormalization InstanceNormalization LRN MeanVarianceNormalization")
def _(r):
    shape = (2, 4, *r.each(2, 2, 4))
    named = {
        "epsilon": r.maybe(0.25),
        "is_test": 1,
        "num_groups": 4 if r.version < 21 else 2,
        "size": r.pick(1, 3),
    }
    return [Data(shape), *[Data((4,), 1, 2)] * 4], {**named, "outputs": 1}


@recipe("LayerNormalization RMSNormalization")
def _(r):
    shape = r.shape(1, empty=False)
    axis = r.axis(len(shape))
    return [Data(shape), Data(shape[axis:]), r.maybe(Data(shape[axis:]))], {"axis": axis, "epsilon": 0.25}


# Signals

recipe("BlackmanWindow HammingWindow HannWindow")(
    lambda r: ([], {"size": r.randint(2, 20), "periodic": r.flag()})
)


@recipe("DFT")
def _(r):
    inverse, onesided = r.flag(), r.flag()
    shape = (*r.each(r.randint(2, 3), 2, 13), (2 if inverse else 1) if onesided else r.randint(1, 2))
    named = {"axis": r.maybe(r.randint(0, len(shape) - 2)), "dft_length": r.maybe(r.randint(1, 24))}
    return [Data(shape, -1, 1)], {**named, "inverse": inverse, "onesided": onesided}


@recipe("STFT")
def _(r):
    length = r.randint(2, 17)
    named = {"frame_step": r.randint(1, 9), "window": r.maybe(Data((length,), 0, 1)), "frame_length": length}
    return [Data((2, 40, 1), -1, 1)], {**named, "onesided": r.flag()}


@recipe("MelWeightMatrix")
def _(r):
    named = {"num_mel_bins": r.randint(1, 40), "dft_length": r.pick(16, 255, 400), "sample_rate": 16000}
    return [], {**named, "lower_edge_hertz": r.pick(0.0, 64.0), "upper_edge_hertz": r.pick(4096.0, 7680.0)}


@recipe("TfIdfVectorizer")
def _(r):
    named = {
        "pool_int64s": [0, 2, 1, 2, 2, 0, 0, 1, 2],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [0, 1, 2, 3, 4],
    }
    named |= {
        "min_gram_length": r.randint(1, 2),
        "max_gram_length": r.randint(2, 3),
        "weights": [0.5, 1, 2, 3, 4],
    }
    named |= {"max_skip_count": r.randint(0, 3), "mode": r.pick("TF", "IDF", "TFIDF")}
    return [r.array(r.pick((9,), (3, 12)), 0, 2)], named
