"""A one-layer transformer with random weights and BERT's inputs, for when there is no model to download."""

import re
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

WORDS, WIDTH = 4096, 256

GRAPH = f"""
<ir_version: 9, opset_import: ["": 18]>
encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask,
         int64[batch, length] token_type_ids) => (float[batch, length, {WIDTH}] last_hidden_state)
<int64[1] axis = {{1}}, float scale = {{{WIDTH**-0.5}}}, float hidden = {{-10000.0}}> {{
    words = Gather(word_table, input_ids)
    types = Gather(type_table, token_type_ids)
    x = Add(words, types)

    queries = MatMul(x, to_query)
    keys = MatMul(x, to_key)
    values = MatMul(x, to_value)
    keys_transposed = Transpose<perm = [0, 2, 1]>(keys)
    products = MatMul(queries, keys_transposed)
    scores = Mul(products, scale)
    mask = Unsqueeze(attention_mask, axis)
    visible = Cast<to = 9>(mask)
    masked = Where(visible, scores, hidden)
    attention = Softmax(masked)
    mixed = MatMul(attention, values)
    attended = Add(x, mixed)

    wide = MatMul(attended, up)
    active = Relu(wide)
    narrow = MatMul(active, down)
    y = Add(attended, narrow)
    last_hidden_state = LayerNormalization(y, gain)
}}
"""


def save(folder: Path) -> Path:
    random = np.random.default_rng(0)
    weights = {
        "word_table": random.normal(size=(WORDS, WIDTH)),
        "type_table": random.normal(scale=0.01, size=(2, WIDTH)),
        **{f"to_{x}": random.normal(scale=0.02, size=(WIDTH, WIDTH)) for x in ("query", "key", "value")},
        "up": random.normal(scale=0.02, size=(WIDTH, 4 * WIDTH)),
        "down": random.normal(scale=0.005, size=(4 * WIDTH, WIDTH)),
        "gain": np.ones(WIDTH),
    }
    model = onnx.parser.parse_model(GRAPH)
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    path = folder / "small_encoder.onnx"
    onnx.save(model, path)
    return path


def tokenize(text: str) -> list[int]:
    """A hash of each word."""
    words = re.findall(r"\w+", text.lower()) or [""]
    return [1 + zlib.crc32(word.encode()) % (WORDS - 1) for word in words]
