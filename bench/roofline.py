"""How much arithmetic a model needs."""

import math
from pathlib import Path

import onnx

from bench.peers import Inputs, onnxruntime_session


def _terms_in_each_sum(node: onnx.NodeProto, shapes: dict[str, list[int]]) -> int:
    if node.op_type == "Conv":
        return math.prod(shapes[node.input[1]][1:])
    transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
    return shapes[node.input[0]][0 if transposed else -1]


def count_flops(path: Path, inputs: Inputs) -> int:
    """Two for each multiply-add of the graph's Conv, Gemm and MatMul nodes, at its inputs' shapes."""
    proto = onnx.load(path)
    nodes = [node for node in proto.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    values = sorted({name for node in nodes for name in (*node.input[:2], node.output[0])})
    if not values:
        return 0
    # Static inference loses track of sizes that the graph computes, so the shapes are read from a real run.
    probes = [f"shape of {name}" for name in values]
    for name, probe in zip(values, probes, strict=True):
        proto.graph.node.append(onnx.helper.make_node("Shape", [name], [probe]))
        proto.graph.output.append(onnx.helper.make_tensor_value_info(probe, onnx.TensorProto.INT64, None))
    results = onnxruntime_session(proto.SerializeToString(), optimize=False).run(probes, inputs)
    shapes = {name: result.tolist() for name, result in zip(values, results, strict=True)}
    return sum(2 * math.prod(shapes[node.output[0]]) * _terms_in_each_sum(node, shapes) for node in nodes)
