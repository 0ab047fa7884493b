"""Checks gradients against central differences, in float64."""

import numpy as np

from tensorkiln import te


def check_gradient(inputs, output, arrays, tolerance=1e-6):
    """Along a few random directions, for each floating-point input."""
    random = np.random.default_rng(0)
    forward = te.build(inputs, output)
    weights = random.normal(size=forward(*arrays).shape)
    head = te.placeholder(output.shape, "float64", "head")
    floats = [i for i, array in enumerate(arrays) if array.dtype.kind == "f"]
    backward = te.build([*inputs, head], te.gradient(output, [inputs[i] for i in floats], head))
    for i, gradient in zip(
        floats,
        backward.run(dict(zip(backward.inputs, [*arrays, weights], strict=True))).values(),
        strict=True,
    ):
        assert gradient.shape == arrays[i].shape
        for _ in range(3):
            direction = random.normal(size=arrays[i].shape)
            ends = [
                forward(*arrays[:i], np.asarray(arrays[i] + step * direction), *arrays[i + 1 :]).numpy()
                for step in (1e-6, -1e-6)
            ]
            expected = ((ends[0] - ends[1]) * weights).sum() / 2e-6
            np.testing.assert_allclose((gradient.numpy() * direction).sum(), expected, tolerance, tolerance)
    return backward
