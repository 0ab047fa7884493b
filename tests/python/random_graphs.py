"""Random graphs, made of the patterns that the compiler rewrites or fuses, and of near misses of them.

Each motif takes the builder and a value to start from. One that fails halfway leaves its first nodes behind.
"""

import contextlib

import numpy as np
from onnx import helper
from random_graph_builder import Builder, Unsuitable

FLOATS = [np.float32] * 4 + [np.float16, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.int64, np.uint64]
DTYPES = FLOATS * 2 + INTEGERS + [np.bool_]
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33]
END = 2**63 - 1

MOTIFS = []


def motif(weight):
    def register(function):
        MOTIFS.extend([function] * weight)
        return function

    return register


def need(condition):
    if not condition:
        raise Unsuitable


def axis_of(b, x):
    return b.pick(range(-x.rank, x.rank))


def operand(b, x):
    """Something of the dtype of `x` that may broadcast against it."""
    if b.chance(0.55):
        return b.pick([value for value in b.values if value.dtype == x.dtype][-6:] or [x])
    shape = [x.size(axis) if x.size(axis) and b.chance(0.6) else 1 for axis in range(x.rank)]
    return weights(b, x, *shape[b.pick(range(x.rank + 1)) :])


def weights(b, like, *shape):
    need(None not in shape)
    if b.chance(0.2):
        return b.input(list(shape), like.dtype)
    value = b.constant(b.numbers(shape, like.dtype, b.specials and b.chance(0.1)), like.dtype)
    return b.node("Identity" if like.dtype.kind in "ub" else "Neg", value) if b.chance(0.15) else value


def cast(b, x, dtype):
    dtype = np.dtype(dtype)
    if x.is_float and dtype.kind in "iu":
        # ONNX leaves open what a float that does not fit becomes.
        limits = np.iinfo(dtype)
        need(not x.has(lambda a: ~((a.astype(float) > limits.min - 1) & (a.astype(float) < limits.max))))
    return b.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def activation(b, x):
    if not x.is_float:
        return b.node("Abs", x)
    op = b.pick(["Relu", "Relu", "Sigmoid", "Tanh", "Clip", "LeakyRelu", "Neg", "Erf"])
    return b.node(op, x, *([b.constant(bound, x.dtype) for bound in (-1, 2)] if op == "Clip" else []))


def epilogue(b, x):
    for _ in range(b.pick(range(4))):
        x = activation(b, x) if b.chance(0.4) else b.node(b.pick(["Add", "Mul", "Sub"]), x, operand(b, x))
    return x


def arithmetic(b, op, x, y):
    if op in ("Div", "Mod") and not x.is_float:
        need(not y.has(lambda a: a == 0) and x.magnitude < 2**31 - 1 and y.magnitude < 2**31 - 1)
    need(x.dtype != bool and (x.is_float or op != "Pow"))
    # NumPy takes x ** 0.5 for a square root, which differs at -0 and -inf.
    need(op != "Pow" or not x.has(lambda a: np.signbit(a)) or not y.has(lambda a: a == 0.5))
    attributes = {"fmod": int(x.is_float or b.chance(0.5))} if op == "Mod" else {}
    return b.node(op, x, y, **attributes)


@motif(4)
def identity_or_not(b, x):
    """x * 1 and x - 0 go, but x + 0, 0 - x, x * 0 and x / 3 must not."""
    numbers = [0, 1, 2, 3, 4] + [-1] * (x.dtype.kind != "u") + [-0.0, 0.5, -0.5, 0.25, np.inf] * x.is_float
    pair = [x, b.constant(b.pick(numbers), x.dtype)]
    op = b.pick(["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Mod"])
    return arithmetic(b, op, *(pair[::-1] if b.chance(0.3) else pair))


@motif(4)
def binary(b, x):
    y = x if b.chance(0.2) else operand(b, x)
    if x.dtype == bool:
        return b.node(b.pick(["And", "Or", "Xor", "Equal"]), x, y)
    ops = ["Add", "Sub", "Mul", "Div", "Min", "Max"] + (
        ["Sum", "Mod"] if x.is_float else ["BitwiseXor", "Mod"]
    )
    return arithmetic(b, b.pick(ops), x, y)


@motif(3)
def unary(b, x):
    """Twice, since some are their own inverse and others only seem to have one."""
    ops = {
        "b": ["Not"],
        "u": ["BitwiseNot", "Abs", "Sign"],
        "i": ["BitwiseNot", "Neg", "Abs", "Sign"],
        "f": [
            "Neg",
            "Neg",
            "Abs",
            "Floor",
            "Ceil",
            "Round",
            "Sqrt",
            "Reciprocal",
            "Exp",
            "Log",
            "Sin",
            "Relu",
        ],
    }[x.dtype.kind]
    first = b.pick(ops)
    return b.node(first if b.chance(0.5) else b.pick(ops), b.node(first, x))


@motif(3)
def casts(b, x):
    """A round trip goes only if the type in the middle loses nothing."""
    middle = cast(b, x, b.pick(DTYPES + INTEGERS))
    return cast(b, middle, x.dtype if b.chance(0.5) else b.pick(DTYPES))


@motif(2)
def choice(b, x):
    need(x.dtype != bool)
    test = b.pick(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
    condition = b.node(test, x, x if b.chance(0.3) else operand(b, x))
    if b.chance(0.3):
        condition = b.node(b.pick(["And", "Or", "Xor"]), condition, b.constant(b.chance(0.5), bool))
    if b.chance(0.3):
        condition = b.node("Not", condition)
    return b.node("Where", condition, b.pick([x, operand(b, x)]), operand(b, x))


@motif(3)
def transposes(b, x):
    need(x.rank > 1)
    order = b.rng.permutation(x.rank)
    y = b.node("Transpose", x, perm=order.tolist())
    if b.chance(0.4):
        return y
    y = epilogue(b, y) if b.chance(0.5) and x.dtype != bool else y
    return b.node("Transpose", y, perm=b.pick([np.argsort(order), order]).tolist())


@motif(4)
def reshapes(b, x):
    need(x.rank and not x.has(lambda a: np.array(a.size == 0)))
    axis = b.pick(range(x.rank))
    size, factor = x.size(axis), b.pick([2, 3, 4])
    if size and size % factor == 0 and b.chance(0.7):
        rest = [x.size(later) or -1 for later in range(axis + 1, x.rank)]
        shape = [0] * axis + [factor, size // factor][:: b.pick([1, -1])] + rest
    else:
        shape = [0] * axis + b.pick([[-1], [-1, 1], [factor, -1], [-1, factor]])
    need(shape.count(-1) < 2)
    y = b.node("Reshape", x, b.constant(shape))
    if b.chance(0.5):
        y = b.pick([transposes, binary, slices])(b, y)
    return b.node("Reshape", y, b.node("Shape", x)) if b.chance(0.5) else y


@motif(1)
def unit_axes(b, x):
    y = b.node("Unsqueeze", x, b.constant([axis := b.pick(range(x.rank + 1))]))
    if b.chance(0.3):
        return b.node("Squeeze", y, b.constant([axis]))
    return b.node("Expand", y, b.constant([b.pick([1, 2, 3])] + [1] * (x.rank - axis)))


@motif(3)
def slices(b, x):
    step = b.pick([1, 1, 1, 2, 3, -1, -2])
    start, end = b.pick([0, 0, 1, 2, -1, -2]), b.pick([END, END, END, -1, 2, 3, 100])
    if step < 0:
        start, end = b.pick([-1, -1, 2, END]), b.pick([-END, -END, 0, -3])
    y = b.node("Slice", x, *(b.constant([value]) for value in (start, end, axis_of(b, x), step)))
    need(y.trials[0].size or b.chance(0.1))
    return y


@motif(3)
def splits_and_joins(b, x):
    axis = axis_of(b, x)
    if (size := x.size(axis)) and b.chance(0.5):
        cuts = np.sort(b.rng.integers(0, size + 1, b.pick([1, 2, 3])))
        lengths = np.diff([0, *cuts, size])
        parts = b.node("Split", x, b.constant(lengths), axis=axis, outputs=len(lengths))
        parts = parts[:: b.pick([1, -1])]
    else:
        parts = [x, *(b.pick([x, operand(b, x)]) for _ in range(b.pick([1, 1, 2, 4])))]
    need(len({part.rank for part in parts}) == 1)
    if x.dtype != bool:
        parts = [activation(b, part) if b.chance(0.3) else part for part in parts]
    return b.node("Concat", *parts, axis=axis)


def pad(b, x, axes):
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, axes] = b.rng.integers(0, 3, (2, len(axes)))
    mode = b.pick(["constant"] * 4 + ["edge", "reflect", "wrap"])
    need(mode == "constant" or all(array.shape[axis] > 2 for array in x.trials for axis in axes))
    fill = b.constant(b.pick([0, 0, 1] + [-np.inf, -0.0] * x.is_float), x.dtype)
    return b.node("Pad", x, b.constant(pads.ravel()), fill, mode=mode)


@motif(2)
def padding(b, x):
    """What follows must see the padding too, and what came before must not."""
    need(x.dtype != bool)
    return epilogue(b, pad(b, x, [axis_of(b, x)]))


@motif(2)
def gathers(b, x):
    axis = axis_of(b, x)
    size = min(array.shape[axis] for array in x.trials)
    need(size)
    if b.chance(0.2):
        return b.node("Tile", x, b.constant(b.rng.integers(1, 3, x.rank)))
    shape = b.pick([(), (1,), (4,), (2, 3)])
    indices = b.constant(b.rng.integers(-size, size, shape))
    if b.chance(0.4):
        indices = b.node("Mod", b.input(list(shape), np.int16), b.constant(size, np.int16))
        indices = cast(b, indices, b.pick([np.int32, np.int64]))
    return b.node("Gather", x, indices, axis=axis)


def reduce(b, op, x, axes, keepdims=1):
    need(op == "ReduceSum" or all(array.size for array in x.trials))
    return b.node(op, x, b.constant(axes), keepdims=keepdims)


@motif(4)
def reductions(b, x):
    need(x.rank and (x.is_float or x.dtype in (np.int32, np.int64)))
    if b.chance(0.15):
        return b.node("CumSum", x, b.constant(axis_of(b, x)), reverse=int(b.chance(0.5)))
    if b.chance(0.15):
        need(not x.has(np.isnan))
        return b.node(
            b.pick(["ArgMax", "ArgMin"]), x, axis=axis_of(b, x), select_last_index=int(b.chance(0.5))
        )
    axes = b.rng.permutation(x.rank)[: b.pick([1, 1, 2, 3])]
    op = b.pick(["ReduceSum", "ReduceMax", "ReduceMin"] + ["ReduceMean"] * x.is_float)
    y = reduce(b, op, x, axes, int(b.chance(0.7)))
    return b.node(b.pick(["Sub", "Mul", "Max"]), x, y) if b.chance(0.5) else y


@motif(2)
def rows(b, x):
    """A softmax or a variance, whose two reductions may or may not share an axis."""
    need(x.is_float and all(array.size for array in x.trials))
    first = -1 if x.rank and b.chance(0.6) else axis_of(b, x)
    if b.chance(0.4):
        return b.node("Softmax", x, axis=first)
    centred = b.node("Sub", x, reduce(b, b.pick(["ReduceMean", "ReduceMax"]), x, [first]))
    second = first if b.chance(0.6) else axis_of(b, x)
    spread = reduce(b, "ReduceMean", b.node("Mul", centred, centred), [second])
    return b.node("Mul", centred, b.node("Tanh", spread))


@motif(4)
def products(b, x):
    need(x.rank and (x.is_float or x.dtype == np.int32))
    columns = b.pick([*SIZES, 48, 70])
    form = b.pick(["right", "right", "left", "self", "spelled"] + ["Gemm"] * 2 * (x.rank == 2))
    if form == "right":
        y = b.node("MatMul", x, weights(b, x, x.size(-1), *[columns] * b.chance(0.9)))
    elif form == "left":
        y = b.node("MatMul", weights(b, x, columns, x.size(max(-2, -x.rank))), x)
    elif form == "spelled":
        # Only a sum of products is a contraction.
        pairs = b.node(b.pick(["Mul", "Mul", "Add"]), b.node("Unsqueeze", x, b.constant([-2])), x)
        y = reduce(b, b.pick(["ReduceSum", "ReduceSum", "ReduceMax"]), pairs, [b.pick([-1, -1, -2])], 0)
    elif form == "Gemm":
        need(x.rank == 2 and x.is_float)
        flip = int(b.chance(0.5))
        operands = weights(b, x, columns, x.size(1 - flip)), weights(b, x, columns)
        y = b.node("Gemm", x, *operands, transA=flip, transB=1, alpha=b.pick([1.0, 0.5]))
    else:
        need(x.rank > 1)
        y = b.node("MatMul", x, b.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
        if x.is_float and b.chance(0.6):
            need(all(array.size for array in y.trials))
            y = b.node("MatMul", b.node("Softmax", y, axis=b.pick([-1, -1, -2])), x)
    return epilogue(b, y)


@motif(5)
def windows(b, x):
    need(x.rank in (3, 4) and x.is_float and all(array.size for array in x.trials))
    spatial = x.rank - 2
    if b.chance(0.3):
        x = pad(b, x, list(range(2, x.rank)))
    kernel = b.rng.integers(1, 4, spatial).tolist()
    pads = [int(b.rng.integers(size)) for size in kernel * 2]
    need(
        all(a.shape[2 + i] + pads[i] + pads[spatial + i] >= k for a in x.trials for i, k in enumerate(kernel))
    )
    window = {"kernel_shape": kernel, "pads": pads, "strides": b.rng.integers(1, 3, spatial).tolist()}
    if b.chance(0.3):
        # The reference marks padding with NaN, and its MaxPool misplaces uneven padding.
        need(not x.has(lambda a: ~np.isfinite(a)))
        if not any(pads) or b.chance(0.3):
            need(all(a.shape[2 + i] >= k for a in x.trials for i, k in enumerate(kernel)))
            return b.node("MaxPool", x, **{**window, "pads": [0] * 2 * spatial})
        return b.node("AveragePool", x, count_include_pad=int(b.chance(0.5)), **window)
    channels = x.size(1)
    need(channels)
    group = b.pick([1, 1, channels, 2 - channels % 2])
    filters = group * b.pick([1, 2, 3, 8, 17] if group < 3 else [1, 1, 2])
    w = weights(b, x, filters, channels // group, *kernel)
    need(not w.has(lambda a: ~np.isfinite(a)))
    return epilogue(b, b.node("Conv", x, w, *[weights(b, x, filters)] * b.chance(0.5), group=group, **window))


def finite_input(b, shape, dtype):
    specials, b.specials = b.specials, False
    value = b.input(shape, dtype)
    b.specials = specials
    return value


def finite_rows(b, x):
    """`x` if it is finite, has rows of one length and is not empty. Otherwise, and often, a new input."""
    is_fit = x.is_float and x.rank > 1 and x.size(-1) and not x.has(lambda a: ~np.isfinite(a))
    if not is_fit or b.chance(0.5):
        rows, length = b.pick([1, 5, 37, *b.bindings[0]]), b.pick([8, 19, 64])
        x = finite_input(b, b.pick([[rows, length], [2, rows, length], [1, length, rows, 5]]), np.float32)
    need(all(array.size for array in x.trials))
    return x


@motif(4)
def quantised(b, x):
    """Scales are powers of two and zero points even, so that each tie has one right answer."""
    x = finite_rows(b, x)
    # The reference goes through int32 before it saturates.
    need(x.dtype == np.float32 and all(np.abs(trial).max(initial=0) < 2**24 for trial in x.trials))

    def grid(dtype, *shape):
        zeros = 2 * b.rng.integers(-5, 5, shape) * b.chance(0.6) + (128 if dtype == np.uint8 else 0)
        return b.constant(2.0 ** b.rng.integers(-6, 0, shape), np.float32), b.constant(zeros, dtype)

    x_type, w_type = b.pick([np.uint8, np.int8]), b.pick([np.uint8, np.int8])
    x_grid, w_grid, filters = grid(x_type), grid(w_type), b.pick([1, 3, 16, 20, 50])
    codes = b.node("QuantizeLinear", x, *x_grid)
    is_window = x.rank == 4 and b.chance(0.6)
    shape = (filters, x.size(1), *[b.pick([1, 3])] * 2) if is_window else (x.size(-1), filters)
    need(None not in shape)
    w = b.constant(b.rng.integers(np.iinfo(w_type).min, np.iinfo(w_type).max + 1, shape), w_type)
    op, window = ("Conv", {"pads": [shape[2] // 2] * 4}) if is_window else ("MatMul", {})
    form = b.pick(["QDQ", "QDQ by filter", "integer", "QLinear"])
    if form == "integer":
        return cast(b, b.node(op + "Integer", codes, w, x_grid[1], w_grid[1], **window), np.float32)
    if form == "QLinear":
        y_grid = grid(x_type)
        y = b.node("QLinear" + op, codes, *x_grid, w, *w_grid, *y_grid, **window)
        return b.node("DequantizeLinear", y, *y_grid)
    w = b.node(
        "DequantizeLinear", w, *(w_grid if form == "QDQ" else grid(w_type, filters)), axis=int(not is_window)
    )
    return epilogue(b, b.node(op, b.node("DequantizeLinear", codes, *x_grid), w, **window))


@motif(4)
def attention(b, x):
    """A mask may hide a NaN or not, so there is none."""
    x, count = finite_rows(b, x), b.pick([1, 7, 40, 130, *b.bindings[0]])
    keys, values = (
        finite_input(b, [count, size], x.dtype) for size in (x.size(-1), b.pick([x.size(-1), 16, 20]))
    )
    need(all(array.size for array in keys.trials))
    scores = b.node("Mul", b.node("MatMul", x, b.node("Transpose", keys)), b.constant(0.25, x.dtype))
    if b.chance(0.6):
        sizes = (b.node("Gather", b.node("Shape", scores), b.constant(axis)) for axis in (-2, -1))
        rows, columns = (b.node("Range", b.constant(0), size, b.constant(1)) for size in sizes)
        is_hidden = b.node("Less", b.node("Unsqueeze", rows, b.constant([1])), columns)
        scores = b.node("Where", is_hidden, b.constant(-np.inf, x.dtype), scores)
    return b.node("MatMul", b.node("Softmax", scores, axis=-1), values)


@motif(2)
def size_arithmetic(b, x):
    """Folded into formulas of sizes, where rounding a negative quotient the wrong way is the likely fault."""
    size = b.node("Gather", b.node("Shape", x), b.constant([axis := axis_of(b, x)]))
    value = cast(b, size, b.pick([np.int32, np.int8, np.float32])) if b.chance(0.4) else size
    for _ in range(b.pick([1, 2, 3])):
        op = b.pick(["Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        value = arithmetic(b, op, value, b.constant(b.pick([1, 2, 3, 4, 7, -2, 40]), value.dtype))
    value = cast(b, value, np.int64)
    if b.chance(0.5):
        return b.node(
            "Slice", x, *[b.constant([b.pick([0, 1])]), value][:: b.pick([1, -1])], b.constant([axis])
        )
    if b.chance(0.5):
        bounds = [b.node("Squeeze", bound, b.constant([0])) for bound in (value, size)]
        return cast(b, b.node("Range", *bounds, b.constant(b.pick([1, 2, -1]))), x.dtype)
    return arithmetic(b, "Add", x, cast(b, value, x.dtype))


@motif(2)
def twins(b, x):
    """The same motif twice, with the same choices or all but one, for the pass that merges equal stages."""
    repeated, state, known = b.pick(MOTIFS), b.rng.bit_generator.state, list(b.values)
    need(repeated is not twins)
    first = repeated(b, x)
    made, b.values, after = b.values[len(known) :], known, b.rng.bit_generator.state
    try:
        source = x if b.chance(0.6) or x.dtype == bool else activation(b, x)
        b.rng.bit_generator.state = state
        second = repeated(b, source)
    finally:
        b.values += made
        b.rng.bit_generator.state = after
    need(first.dtype == second.dtype)
    return b.node("Xor" if first.dtype == bool else b.pick(["Sub", "Max"]), first, second)


def random_graph(seed):
    """The builder, and the values that are the outputs."""
    rng = np.random.default_rng(seed)
    edge = rng.choice([1, 1, 0, 2, 8])
    names = ["n", "m"][: rng.choice([0, 1, 1, 2])]
    sizes = [rng.integers(3, 7, 2), rng.choice([9, 16, 17], 2), rng.permutation([edge, rng.integers(1, 5)])]
    b = Builder(rng, [dict(zip(names, trial.tolist(), strict=False)) for trial in sizes])
    rank = b.pick([1, 2, 2, 3, 3, 4, 4])
    shape = [b.pick(SIZES[: 20 - 3 * rank]) for _ in range(rank)]
    for name in names:
        shape[b.pick(range(rank))] = name
    latest = b.input(shape, b.pick(DTYPES + FLOATS * 2))
    if b.chance(0.6):
        b.input([1 if b.chance(0.2) else size for size in shape], latest.dtype)

    wanted, chosen = b.pick([4, 8, 12, 20, 30]), None
    with np.errstate(all="ignore"):
        for attempt in range(50 * wanted):
            if len(b.nodes) >= wanted:
                break
            # A motif gets several starts, or else those that are choosy would be rare.
            if attempt % 6 == 0 or chosen is None:
                chosen = b.pick(MOTIFS)
            with contextlib.suppress(Unsuitable):
                latest, chosen = chosen(b, latest if b.chance(0.6) else b.pick(b.values)), None
    read = {name for node in b.nodes for name in node.input}
    # A value that is read and is an output too cannot be fused away.
    return b, [value for value in b.values if value.name not in read or b.chance(0.08)]
