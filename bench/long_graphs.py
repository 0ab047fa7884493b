"""ONNX graphs of any length or width, each hard on a different part of the compiler."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 8


class Builder:
    """Every input is a float32 matrix of `WIDTH` columns."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = random.Random(0)
        self.numbers = np.random.default_rng(0)

    def input(self, rows: int | str) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, WIDTH]))
        return name

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), f"c{len(self.constants)}"))
        return f"c{len(self.constants) - 1}"

    def weights(self, *shape: int) -> str:
        return self.constant(self.numbers.uniform(-0.5, 0.5, shape), np.float32)

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return f"v{len(self.nodes) - 1}"

    def model(self, *outputs: str) -> onnx.ModelProto:
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "long", self.inputs, ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def chain(b: Builder, nodes: int) -> list[str]:
    """One fusible chain, with no period, so that no two kernels are alike."""
    y = x = b.input("n")
    while len(b.nodes) < nodes:
        op = b.random.choice(["Add", "Sub", "Mul", "Max", "Neg", "Abs"])
        y = b(op, y) if op in ("Neg", "Abs") else b(op, y, b.random.choice([x, b.weights()]))
    return [y]


def layers(b: Builder, nodes: int) -> list[str]:
    """Varied operators with weights, residual connections, and shapes that the graph computes."""
    y = b.input("n")
    while len(b.nodes) < nodes:
        kind = b.random.randrange(5)
        if kind == 0:
            z = b("Relu", b("Add", b("MatMul", y, b.weights(WIDTH, WIDTH)), b.weights(WIDTH)))
        elif kind == 1:
            z = b("Softmax", b("Mul", y, b.weights(WIDTH)))
        elif kind == 2:
            z = b("LayerNormalization", y, b.weights(WIDTH), b.weights(WIDTH))
        elif kind == 3:
            shape = b("Concat", b("Shape", y, end=1), b.constant([2, -1]), axis=0)
            z = b("Reshape", b("Transpose", b("Reshape", y, shape), perm=[0, 2, 1]), b("Shape", y))
        else:
            z = b("Sub", y, b("ReduceMax", y, b.constant([0])))
        y = b("Tanh", b("Add", y, z))
    return [y]


def tangle(b: Builder, nodes: int) -> list[str]:
    """Each node reads any earlier one, so a value has several readers and lives long."""
    values = [b.input("n")]
    while len(b.nodes) < nodes:
        values.append(b(b.random.choice(["Sub", "Max", "Min"]), values[-1], b.random.choice(values)))
    return values[-1:]


def views(b: Builder, nodes: int) -> list[str]:
    """Nothing but changes of index, which fusion composes."""
    y = b.input(6)
    while len(b.nodes) < nodes:
        y = b("Transpose", b("Reshape", y, b.constant([b.random.choice([2, 3, 4, 6]), -1])))
    return [y]


def scaled_copies(b: Builder, count: int) -> list[str]:
    x = b.input("n")
    return [b("Mul", x, b.weights(WIDTH)) for _ in range(count)]


def fan_out(b: Builder, nodes: int) -> list[str]:
    """One value that every node reads, and as many outputs."""
    return scaled_copies(b, nodes)


def wide_sum(b: Builder, nodes: int) -> list[str]:
    return [b("Sum", *scaled_copies(b, nodes))]


def wide_concat(b: Builder, nodes: int) -> list[str]:
    return [b("Concat", *scaled_copies(b, nodes), axis=0)]


def wide_split(b: Builder, nodes: int) -> list[str]:
    """Splits into rows, and joins them in another order."""
    parts = [f"part{i}" for i in range(nodes)]
    b.nodes.append(helper.make_node("Split", [b("Abs", b.input(nodes))], parts, num_outputs=nodes))
    return [b("Concat", *(b("Neg", part) if i % 4 else part for i, part in enumerate(parts[::-1])), axis=0)]


def many_sizes(b: Builder, nodes: int) -> list[str]:
    """Joins inputs that each have a size of their own, one for every 100 nodes."""
    parts = [b.input(f"n{i}") for i in range(max(nodes // 100, 1))]
    while len(b.nodes) < nodes:
        parts = [b("Max", b("Neg", part), b.weights(WIDTH)) for part in parts]
    return [b("Concat", *parts, axis=0)]


def data_sizes(b: Builder, nodes: int) -> list[str]:
    """Sizes that depend on data, each with a guard: a broadcast against the input needs one."""
    y = b.input("n")
    while len(b.nodes) < nodes:
        greatest = b("ReduceMax", b("Abs", b("Sign", y)), b.constant([0, 1]), keepdims=0)
        rows = b("Unsqueeze", b("Cast", greatest, to=onnx.TensorProto.INT64), b.constant([0]))
        y = b("Sub", b("Tanh", b("Slice", y, b.constant([0]), rows)), "x0")
    return [y]


def branches(b: Builder, nodes: int) -> list[str]:
    """An `If` on data after every few nodes."""
    y = b.input("n")
    while len(b.nodes) < nodes:
        sides: dict[str, Any] = {}
        for side, op in (("then_branch", "Neg"), ("else_branch", "Abs")):
            result = helper.make_tensor_value_info(f"{y}.{op}", onnx.TensorProto.FLOAT, None)
            sides[side] = helper.make_graph([helper.make_node(op, [y], [result.name])], side, [], [result])
        test = b("Greater", b("ReduceMax", y, keepdims=0), b.weights())
        y = b("Add", b("If", test, **sides), b.weights(WIDTH))
    return [y]


FAMILIES: dict[str, Callable[[Builder, int], list[str]]] = {
    family.__name__: family
    for family in (
        *(chain, layers, tangle, views, data_sizes, branches),
        *(fan_out, wide_sum, wide_concat, wide_split, many_sizes),
    )
}


def build(family: str, nodes: int) -> onnx.ModelProto:
    builder = Builder()
    return builder.model(*FAMILIES[family](builder, nodes))
