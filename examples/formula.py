"""Root-mean-square normalisation in two ways: as a formula, and as array functions under jit."""

from typing import Any

import numpy as np

import tensorkiln as tk
from tensorkiln import te

WIDTH, EPSILON = 64, 1e-6

x = te.placeholder((te.var("rows"), WIDTH), name="x")
k = te.reduce_axis((0, WIDTH))
y = te.compute(x.shape, lambda i, j: x[i, j] / te.sqrt(te.sum(x[i, k] * x[i, k], axis=k) / WIDTH + EPSILON))
from_formula = te.build([x], [y])  # There is no schedule to write.


@tk.jit
def from_functions(x: Any) -> Any:
    return x / tk.sqrt(tk.mean(x * x, axis=-1, keepdims=True) + EPSILON)


rows = np.random.default_rng(0).standard_normal((10, WIDTH), np.float32)
expected = rows / np.sqrt((rows * rows).mean(axis=-1, keepdims=True) + EPSILON)
for normalise in from_formula, from_functions:
    np.testing.assert_allclose(normalise(tk.from_numpy(rows)).numpy(), expected, rtol=1e-5)
    print(normalise.explain())
