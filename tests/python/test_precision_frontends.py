"""`precision` and `calibration` in `tk.jit`, `te.build`, PyTorch modules and `torch.compile`."""

import pickle

import numpy as np
import pytest
from onnx_text import noise
from reports import integer_products, weight_bytes

import tensorkiln as tk
from bench.corpus import relative_error
from tensorkiln import _core, te

pytestmark = pytest.mark.filterwarnings("error:tensorkiln")
W, X = noise(256, 512, seed=1), noise(32, 256)


def assert_rounded(result, exact, tolerance=0.03):
    """Further from the exact result than float32 would be, and no further than eight bits should be."""
    result, exact = np.from_dlpack(result), np.from_dlpack(exact)
    assert result.dtype == exact.dtype
    assert 1e-4 < relative_error(result, exact) < tolerance


def layer(x, scale=1.0):
    return tk.matmul(x, W) * scale


def test_a_formula_with_a_constant():
    x, w, k = te.placeholder(X.shape, name="x"), te.const(W), te.reduce_axis((0, len(W)))
    y = te.compute((len(X), W.shape[1]), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))
    for calibration in None, [{"x": X}]:
        program = te.build(x, y, precision="int8", calibration=calibration)
        assert integer_products(program) == 1
        assert weight_bytes(program) <= 0.4 * W.nbytes
        assert_rounded(program(X), X @ W)


def test_jit_quantises_what_it_closes_over():
    fast = tk.jit(layer, precision="int8")
    assert_rounded(fast(X), X @ W)
    assert weight_bytes(fast.compile(X)) <= 0.4 * W.nbytes


def test_each_specialisation_gets_all_of_a_generators_samples():
    fast = tk.jit(layer, precision="int8", calibration=({"x": x} for x in (X, -X)))
    for scale in 1.0, 2.0, 3.0:
        assert_rounded(fast(X, scale), X @ W * scale)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fast))(X, 3.0).numpy(), fast(X, 3.0).numpy())


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield torch


@pytest.fixture
def mlp(torch):
    return torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 256)).eval()


@pytest.fixture
def wrong_gelu(torch, monkeypatch):
    """Makes its lowering 0.5% too large, which is less than quantising changes."""
    from tensorkiln._torch.lowering import Lowering

    real = Lowering.value

    def value(self, node):
        return real(self, node) * 1.005 if node.target is torch.ops.aten.gelu.default else real(self, node)

    monkeypatch.setattr(Lowering, "value", value)


@pytest.mark.torch
def test_a_modules_parameters_are_quantised(torch, mlp):
    x = torch.randn(32, 256)
    program = tk.compile(mlp, x, precision="int8", shapes={"input": ("batch", 256)})
    assert integer_products(program) == 2
    assert weight_bytes(program) <= 0.4 * sum(weight.nbytes for weight in mlp.parameters())
    assert_rounded(program(x), mlp(x))


@pytest.mark.torch
def test_a_module_is_calibrated_on_pytorch_tensors(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1)).eval()
    x, *others = torch.randn(5, 1, 64, 16, 16)
    samples = ({"input": other} for other in others)
    program = tk.compile(model, x, precision="int8", calibration=samples)
    assert next(samples, None) is None
    assert integer_products(program) == 2
    assert_rounded(program(x), model(x))


@pytest.mark.torch
@pytest.mark.parametrize("rows", [1, 32])
def test_torch_compile_quantises_parameters_and_follows_their_changes(torch, mlp, monkeypatch, rows):
    made, real = [], _core._compile_lowered
    monkeypatch.setattr(_core, "_compile_lowered", lambda *args: made.append(real(*args)) or made[-1])
    fast, x = torch.compile(mlp, backend="tensorkiln", options={"precision": "int8"}), torch.randn(rows, 256)
    assert_rounded(fast(x), mlp(x))
    mlp[0].weight.neg_()
    assert_rounded(fast(x), mlp(x))
    assert integer_products(made[-1]) == 2


@pytest.mark.torch
def test_a_lower_precision_does_not_hide_a_wrong_lowering(torch, mlp, wrong_gelu):
    model, x = mlp[:2], torch.randn(32, 256)
    with pytest.raises(RuntimeError, match="differs from PyTorch's"):
        tk.compile(model, x, precision="int8")
    with pytest.warns(UserWarning, match="differs from PyTorch's"):
        torch.compile(model, backend="tensorkiln", options={"precision": "int8"})(x)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "int7"}, "int7"), ({"precision": "int8", "calibration": []}, r"use tk\.compile")],
)
def test_torch_compile_refuses(torch, mlp, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(mlp, backend="tensorkiln", options=options)(torch.randn(4, 256))
