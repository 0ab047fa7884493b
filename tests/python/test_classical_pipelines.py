"""Converted pipelines of scikit-learn, LightGBM and XGBoost give ONNX Runtime's results."""

import importlib

import numpy as np
import onnxruntime
import pytest

from tensorkiln import ort

pytestmark = [pytest.mark.converters, pytest.mark.filterwarnings("ignore")]


def pytest_generate_tests(metafunc):
    is_there = importlib.util.find_spec("onnxmltools")
    metafunc.parametrize("name", importlib.import_module("bench.classical").PIPELINES if is_there else [None])


def test_it_matches_onnx_runtime(name):
    from bench.classical import PIPELINES, as_arrays

    model, feed = PIPELINES[name]()
    ours, theirs = (runtime.InferenceSession(model.SerializeToString()) for runtime in (ort, onnxruntime))
    for ports in "get_inputs", "get_outputs":
        a, b = ([(port.name, port.type) for port in getattr(session, ports)()] for session in (ours, theirs))
        assert a == b
    for rows in feed, {key: x if isinstance(x, dict) else x[:1] for key, x in feed.items()}:
        for a, b in zip(as_arrays(ours.run(None, rows)), as_arrays(theirs.run(None, rows)), strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            if a.dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-5)
            else:
                assert a.tolist() == b.tolist()
