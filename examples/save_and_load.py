"""Saves a program with its machine code, and loads it without compiling."""

import pickle
import tempfile
from pathlib import Path

import numpy as np

import tensorkiln as tk
from examples import small_encoder

with tempfile.TemporaryDirectory() as folder:
    program = tk.compile(small_encoder.save(Path(folder)))
    path = Path(folder, "encoder.kiln")
    program.save(path)  # target="avx2" would compile it for another CPU.
    print(f"saved {path.stat().st_size:,} bytes")
    loaded = tk.load(path)  # Load only files that you would trust as a shared library.

ids = np.array([small_encoder.tokenize("potters fire clay in a kiln")])
inputs = ids, np.ones_like(ids), np.zeros_like(ids)
for copy in loaded, pickle.loads(pickle.dumps(program)):  # A pickle takes it to another process.
    np.testing.assert_array_equal(copy(*inputs).numpy(), program(*inputs).numpy())
