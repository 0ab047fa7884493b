"""Builds a dense layer from operators, edits it, and compiles it."""

import numpy as np

import tensorkiln as tk

random = np.random.default_rng(0)
weights, bias = random.standard_normal((8, 4), np.float32), random.standard_normal(4, np.float32)

graph = tk.Graph("dense")
x = graph.add_input("x", ("batch", 8))
product = graph.add_operator("MatMul", [x, graph.add_constant("weights", weights)], name="product")
total = graph.add_operator("Add", [product, graph.add_constant("bias", bias)], name="total")
graph.set_outputs(total)
print("inferred:", total.output_desc(0))

graph.replace_uses(total, graph.add_operator("Relu", [total], name="activation"))
program = tk.compile(graph)
print(program.explain())

rows = random.standard_normal((5, 8), np.float32)
np.testing.assert_allclose(program(rows).numpy(), np.maximum(rows @ weights + bias, 0), atol=1e-5)
