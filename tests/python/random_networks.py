"""Random networks that are large enough for Winograd's method, bands, row groups, shortcuts and narrowing.

Their sizes lie on both sides of each rule's threshold, and their windows are often near misses.
"""

from dataclasses import dataclass

import numpy as np
from host_cpu import L2_BYTES
from onnx import TensorProto, helper, numpy_helper


@dataclass
class Value:
    name: str
    shape: list  # At the first trial. A size that a window slides over is no smaller at the others.


class Network:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.trials = [{}]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, name, first, *others, probability=0.35):
        """Now and then a symbol, which takes the other values in further trials."""
        if not self.chance(probability):
            return first
        self.trials += [dict(self.trials[0]) for _ in range(len(others) + 1 - len(self.trials))]
        for i, trial in enumerate(self.trials):
            trial[name] = (first, *others)[i % (len(others) + 1)]
        return name

    def input(self, *shape):
        self.inputs.append(
            helper.make_tensor_value_info(f"x{len(self.inputs)}", TensorProto.FLOAT, list(shape))
        )
        return Value(self.inputs[-1].name, [self.trials[0].get(size, size) for size in shape])

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, shape, terms=1):
        if terms > 1 and self.chance(0.12):
            codes = self.constant(self.random.integers(-100, 100, shape, np.int8))
            return self.node("DequantizeLinear", shape, codes, self.constant(np.float32(terms**-0.5 / 58)))
        values = self.random.standard_normal(shape, np.float32) * np.float32(terms**-0.5)
        return Value(self.constant(values), list(shape))

    def node(self, operator, shape, *operands, **attributes):
        names = [operand.name if isinstance(operand, Value) else operand for operand in operands]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return Value(self.nodes[-1].output[0], list(shape))

    def transpose(self, x, *order):
        return self.node("Transpose", [x.shape[i] for i in order], x, perm=order)

    def activation(self, x):
        kind = self.pick("Identity", "Relu", "Relu", "Tanh", "LeakyRelu", "HardSwish", "Gelu", "swish")
        if kind == "swish":
            return self.node("Mul", x.shape, x, self.node("Sigmoid", x.shape, x))
        return self.node(kind, x.shape, x)

    def slice(self, x, axis):
        size = x.shape[axis]
        start, end, step = self.pick(
            (0, 1, 1), (-1, 2**62, 1), (1, 2**62, 2), (size // 3, size // 2 + 1, 1), (-1, -(2**62), -3)
        )
        shape = list(x.shape)
        shape[axis] = len(range(size)[start:end:step])
        if shape[axis] == 0:
            return x
        return self.node("Slice", shape, x, *(self.constant([part]) for part in (start, end, axis, step)))

    def model(self):
        results = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(self.outputs)]
        graph = helper.make_graph(self.nodes, "g", self.inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def feed(self, trial):
        def shape(port):
            return [trial.get(dim.dim_param, dim.dim_value) for dim in port.type.tensor_type.shape.dim]

        return {port.name: self.random.standard_normal(shape(port), np.float32) for port in self.inputs}


def window(net, x, taps, *, is_plain):
    """A window's attributes, and the sizes of the image that it gives."""
    sizes = x.shape[2:]
    strides = [1 if is_plain else net.pick(1, 1, 2, 3) for _ in sizes]
    dilations = [1 if is_plain else net.pick(1, 1, 1, 2) for _ in sizes]
    spans = [(tap - 1) * dilation + 1 for tap, dilation in zip(taps, dilations, strict=True)]
    is_even = net.chance(0.6)
    pads = [tap // 2 if is_even else net.between(0, tap - 1) for tap in taps * 2]
    if any(size < span for size, span in zip(sizes, spans, strict=True)):
        return window(net, x, [1] * len(sizes), is_plain=True)
    padded = np.add(sizes, pads[: len(sizes)]) + pads[len(sizes) :]
    attributes = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}
    return attributes, ((padded - spans) // strides + 1).tolist()


def convolve(net, x, filters, taps, *, group=1, is_plain=True):
    attributes, sizes = window(net, x, taps, is_plain=is_plain)
    each = [x.shape[1] // group, *attributes["kernel_shape"]]
    bias = [net.weights([filters])] * net.chance(0.7)
    weights = net.weights([filters, *each], int(np.prod(each)))
    return net.node("Conv", [x.shape[0], filters, *sizes], x, weights, *bias, group=group, **attributes)


def three_taps(net, x):
    taps = [net.pick(3, 3, 3, 3, 3, 1, 2) for _ in x.shape[2:]]
    group = net.pick(1, 1, 2) if x.shape[1] % 2 == 0 else 1
    filters = group * net.pick(24, 32, 40, 44, 48, 64, net.between(17, 70))
    return net.activation(convolve(net, x, filters, taps, group=group, is_plain=net.chance(0.85)))


def residual(net, x):
    rank = len(x.shape) - 2

    def layer(y):
        weights = net.weights([x.shape[1]] * 2 + [3] * rank, x.shape[1] * 3**rank)
        return net.node("Conv", x.shape, y, weights, pads=[1] * 2 * rank)

    other = layer(x) if net.chance(0.4) else x
    y = layer(net.activation(layer(x))) if net.chance(0.4) else layer(x)
    if net.chance(0.25):
        return net.node("Concat", [x.shape[0], 2 * x.shape[1], *x.shape[2:]], y, other, axis=1)
    return net.activation(net.node(net.pick("Add", "Add", "Mul", "Max"), x.shape, y, other))


def pool(net, x):
    attributes, sizes = window(net, x, [net.pick(2, 3, 3, 5) for _ in x.shape[2:]], is_plain=False)
    return net.node(net.pick("MaxPool", "AveragePool"), x.shape[:2] + sizes, x, **attributes)


def bottleneck(net, x):
    """The wide layer is about as large as one must be to be computed in bands, which depends on the cache."""
    ones = [1] * (len(x.shape) - 2)
    width = min(net.between(500_000, 900_000) // (x.shape[0] * int(np.prod(x.shape[2:]))), 300)
    width = width * L2_BYTES // (512 << 10)
    wide = net.activation(convolve(net, x, max(width, 8), ones))
    taps = [net.pick(3, 3, 5, 2, 7, 1) for _ in ones]
    kind = net.pick("depthwise", "depthwise", "depthwise", "pool", "dense")
    if kind == "depthwise":
        y = convolve(net, wide, wide.shape[1], taps, group=wide.shape[1], is_plain=net.chance(0.4))
    elif kind == "pool":
        y = pool(net, wide)
    else:
        y = convolve(net, wide, 8, [min(tap, 3) for tap in taps], is_plain=False)
    return convolve(net, net.activation(y), net.between(4, 24), ones) if net.chance(0.7) else y


def pad(net, x):
    pads = [net.between(0, min(2, size - 1)) for size in x.shape[2:] * 2]
    before, after = [0, 0, *pads[: len(pads) // 2]], [0, 0, *pads[len(pads) // 2 :]]
    shape = (np.add(x.shape, before) + after).tolist()
    value = net.constant(np.float32(net.pick(0, 0, 1.5)))
    mode = net.pick("constant", "constant", "edge", "reflect")
    return net.node("Pad", shape, x, net.constant(before + after), value, mode=mode)


def crop(net, x):
    return net.slice(x, net.between(1, len(x.shape) - 1))


def enlarge(net, x):
    if np.prod(x.shape) > 40_000:
        return x
    scales = np.float32([1, 1] + [2] * (len(x.shape) - 2))
    shape = (x.shape * scales).astype(int).tolist()
    return net.node("Resize", shape, x, "", net.constant(scales), mode="nearest")


def over_channels(net, x):
    return net.node(net.pick("Softmax", "LogSoftmax"), x.shape, x, axis=1)


def split_rows(net, x):
    """As a windowed transformer does, in parts that may be the tiles of the layer before."""
    part = net.pick(2, 4)
    if len(net.trials) > 1 or len(x.shape) != 4 or x.shape[2] % part != 0:
        return x
    batch, channels, height, width = x.shape
    shape = [batch, channels, height // part, part, width]
    y = net.node("Softmax", shape, net.node("Reshape", shape, x, net.constant(shape)), axis=1)
    return net.node("Reshape", x.shape, y, net.constant(x.shape))


def convolutional(net):
    is_wide = net.chance(0.35)
    rank = net.pick(2, 2, 2, 2, 2, 1, 3)
    low, high = {1: (200, 700), 2: (40, 110) if is_wide else (7, 36), 3: (5, 12)}[rank]
    sizes = [net.between(low, high) for _ in range(rank)]
    if not is_wide:
        sizes = [net.size(f"s{i}", size, size + net.between(1, 9)) for i, size in enumerate(sizes)]
    channels = net.between(3, 12) if is_wide else net.pick(16, 24, 32, 40, 48, net.between(17, 70))
    x = net.input(net.size("n", net.pick(1, 1, 2), 3), channels, *sizes)
    layers = [bottleneck] if is_wide else [net.pick(three_taps, three_taps, residual)]
    others = [pool, pad, crop, enlarge, over_channels, split_rows]
    layers += [
        net.pick(*others, *[three_taps, residual] * (not is_wide) * 2) for _ in range(net.between(0, 2))
    ]
    if net.chance(0.25):
        layers.insert(0, net.pick(pad, pool))
    for layer in layers:
        x = layer(net, x)
        if net.chance(0.1):
            net.outputs.append(x.name)
    return x if len(x.shape) != 4 or net.chance(0.6) else net.transpose(x, 0, 2, 3, 1)


def dense(net, x, columns):
    shape = [*x.shape[:-1], columns]
    y = net.node("MatMul", shape, x, net.weights([x.shape[-1], columns], x.shape[-1]))
    return net.node("Add", shape, y, net.weights([columns])) if net.chance(0.6) else y


def attend(net, x, batch):
    heads, size = net.pick(1, 2, 3, 4), net.pick(8, 20, 32, 64)
    shared = net.pick(heads, heads, 1)

    def by_heads(count):
        y = dense(net, x, count * size)
        y = net.node("Reshape", [*x.shape[:2], count, size], y, net.constant([0, 0, count, size]))
        return net.transpose(y, 0, 2, 1, 3)

    q, k, v = by_heads(heads), by_heads(shared), by_heads(shared)
    if net.chance(0.6):
        past = net.size(f"past{len(net.inputs)}", net.between(30, 200), 0, 1, 77)
        k, v = (net.node("Concat", y.shape, net.input(batch, shared, past, size), y, axis=2) for y in (k, v))
        net.outputs += [k.name, v.name] * net.chance(0.6)
    scores = net.node("MatMul", q.shape, q, net.transpose(k, 0, 1, 3, 2))
    scores = net.node("Div", q.shape, scores, net.constant(np.float32(size**0.5)))
    scores = net.node(net.pick("Softmax", "Softmax", "Softmax", "Sigmoid"), q.shape, scores)
    y = net.transpose(net.node("MatMul", q.shape, scores, v), 0, 2, 1, 3)
    y = net.node("Reshape", [*x.shape[:2], heads * size], y, net.constant([0, 0, heads * size]))
    return dense(net, y, x.shape[-1])


def attentive(net):
    tokens = net.pick(1, 2, 17, net.between(3, 130), net.between(570, 640))
    batch, width = net.size("n", net.pick(1, 1, 2), 1, 3), net.pick(16, 40, 64, 96, 400)
    x = net.input(batch, net.size("t", tokens, 1, 2, 3, 7, 50, probability=0.6), width)
    for _ in range(net.between(1, 2)):
        y = x
        if net.chance(0.6):
            y = net.node("LayerNormalization", x.shape, x, net.weights([width]), net.weights([width]))
        if net.chance(0.6):
            y = attend(net, y, batch)
        else:
            y = dense(net, net.activation(dense(net, y, net.pick(6, 24, 70, 256, 700))), width)
        x = net.node("Add", x.shape, x, y)
    if net.chance(0.25):
        return net.node("Gather", x.shape[::2], x, net.constant(net.pick(0, -1)), axis=1)
    return dense(net, net.slice(x, net.pick(0, 1, 1, 2)), net.between(2, 30)) if net.chance(0.5) else x


def random_network(seed):
    net = Network(seed)
    net.outputs.append(net.pick(convolutional, convolutional, attentive)(net).name)
    return net
