"""Compiles an ONNX model once, and runs it at two sizes."""

import tempfile
from pathlib import Path

import numpy as np

import tensorkiln as tk
from examples import small_encoder

with tempfile.TemporaryDirectory() as folder:
    program = tk.compile(small_encoder.save(Path(folder)))  # The file is not needed afterwards.

for name, desc in program.inputs.items():
    print(f"{name}: {desc.dtype} {desc.shape}")

for text in "a kiln", "potters fire clay in a kiln":
    ids = np.array([small_encoder.tokenize(text)])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    states = program.run(inputs)["last_hidden_state"].numpy()  # No copy is made, either way.
    print(f"{text!r} -> {states.shape}")
    np.testing.assert_allclose(states.std(axis=-1), 1, atol=1e-3)  # It ends in a layer norm.
