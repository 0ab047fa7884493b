"""ONNX models written as text, for the tests of programs and the command line."""

import onnx
import onnx.parser
from onnx_text import noise


def parse(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18, "my.domain": 3]>' + graph)
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


W = noise(64, 48, seed=1)
TABLE = noise(10, 4, seed=2)


def affine():
    graph = """g (float[n, 64] x, float[n, 48] b) => (float[n, 48] z, float[n, 48] y) {
        [product] xw = MatMul(x, w)
        y = Add(xw, b)
        z = Relu(y)
    }"""
    return parse(graph, w=W)


def embedding():
    graph = """g (int64[batch, seq] input_ids, int64[batch, seq] attention_mask) => (float[batch, seq, 4] y)
    <int64[1] last = {2}> {
        [embed] rows = Gather(table, input_ids)
        column = Unsqueeze(attention_mask, last)
        scale = Cast<to = 1>(column)
        y = Mul(rows, scale)
    }"""
    return parse(graph, table=TABLE)


def unsupported():
    return parse("""g (float[2] x) => (float[2] z) {
        [first] y = Frob(x)
        [second] z = my.domain.Nicate(y)
    }""")


def bad_files():
    """The contents of files that are no model, with what the error must say."""
    whole = affine().SerializeToString()
    return {
        "empty": (b"", "empty"),
        "cut_off": (whole[: len(whole) // 2], "cut off"),
        "text": (b"just some text\n", "expected an ONNX model"),
    }
