"""Defines an operator that an ONNX model uses. It fuses with the product before it."""

from typing import Any

import numpy as np
import onnx.parser

import tensorkiln as tk
from tensorkiln import te


@tk.custom_op("my.domain", "SoftCap")
def soft_cap(x: te.Tensor, *, limit: float = 1.0) -> Any:
    return te.compute(x.shape, lambda *i: limit * te.tanh(x[i] / limit))


model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 18, "my.domain": 1]>
    scores (float[n, 16] x, float[16, 8] w) => (float[n, 8] y) {
        [product] logits = MatMul(x, w)
        [cap] y = my.domain.SoftCap<limit = 3.0>(logits)
    }""")
program = tk.compile(model)
print(program.explain())

random = np.random.default_rng(0)
x, w = random.standard_normal((4, 16), np.float32), random.standard_normal((16, 8), np.float32)
np.testing.assert_allclose(program(x, w).numpy(), 3 * np.tanh(x @ w / 3), atol=1e-5)
