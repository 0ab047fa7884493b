"""Packages written for ONNX Runtime give its results, unmodified, with no ONNX Runtime installed."""

import numpy as np
import pytest
from environments import CLIENTS, run


@pytest.mark.parametrize("client", CLIENTS)
def test_it_gives_onnx_runtimes_results(client):
    expected, theirs = run(client, stands_in=False)
    results, ours = run(client, stands_in=True, with_onnx_runtime=False)
    assert str(theirs["session"]).startswith("onnxruntime.")
    assert str(ours["session"]).startswith("tensorkiln.")
    assert expected
    for a, b in zip(results, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind == "f":
            assert np.linalg.norm(a - b) <= 1e-3 * np.linalg.norm(b)
        else:
            assert a.tolist() == b.tolist()
