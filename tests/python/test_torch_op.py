"""`tk.torch_op`, and through it the gradients of the array functions, against PyTorch's."""

import re
import runpy
import warnings

import pytest
from tensor_support import raises

import tensorkiln as tk

pytestmark = pytest.mark.torch

UNARY = """abs acos asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 negative
    positive reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc sum prod mean tril
    triu"""
BINARY = "add subtract multiply divide pow maximum minimum atan2 hypot logaddexp copysign remainder"
# Ours, and indented, PyTorch's if it differs. `F` is its functional module, and `ids` has repeats.
OTHERS = """
acosh(x + 1)
gelu(x) * gelu(y, approximate='tanh') + silu(x) * softplus(y)
    F.gelu(x) * F.gelu(y, approximate='tanh') + F.silu(x) * F.softplus(y)
where(x > y, clip(x, 0.3, 0.6), y**3)
max(x, axis=1) * min(y, axis=(1, 2), keepdims=True)[:, 0]
    amax(x, 1) * amin(y, (1, 2), True)[:, 0]
var(x, axis=0) + std(y, axis=0, correction=1)
    var(x, 0, correction=0) + std(y, 0)
softmax(x, axis=1) * log_softmax(y) + logsumexp(x, axis=0)
    softmax(x, 1) * log_softmax(y, -1) + logsumexp(x, 0)
cumulative_sum(x, axis=1) * cumulative_prod(y * (y > 0.2), axis=2)
    cumsum(x, 1) * cumprod(y * (y > 0.2), 2)
cumsum(reshape(tile(x, (1, 1, 3)), (-1,)))
    cumsum(tile(x, (1, 1, 3)).flatten(), 0)
x @ y.mT
einsum('abc,dbc->ad', x, y) + tensordot(x, y, axes=((1, 2), (1, 2)))
    2 * einsum('abc,dbc->ad', x, y)
einsum('aii->a', x[..., :4]) * vecdot(x, y)[:, 0]
    einsum('aii->a', x[..., :4]) * (x * y).sum(-1)[:, 0]
layer_norm(x, y[0, 0], y[0, 1])
    F.layer_norm(x, (6,), y[0, 0], y[0, 1])
conv2d(x[None], reshape(y, (6, 3, 2, 2)), stride=2, padding=1)
    F.conv2d(x[None], y.reshape(6, 3, 2, 2), stride=2, padding=1)
conv2d(x[None], reshape(y, (12, 1, 2, 3)), dilation=2, groups=3)
    F.conv2d(x[None], y.reshape(12, 1, 2, 3), dilation=2, groups=3)
max_pool2d(x[None], 3, 2, 1) + avg_pool2d(y[None], 2)
    F.max_pool2d(x[None], 3, 2, 1) + F.avg_pool2d(y[None], 2)
reshape(permute_dims(x, (2, 0, 1)), (9, 8))
    x.permute(2, 0, 1).reshape(9, 8)
concat([x, flip(y, axis=1)[:, ::2]], axis=1)
    cat([x, y.flip(1)[:, ::2]], 1)
stack(unstack(x, axis=1)[::-1]) * split(y, 3)[1][0, :, None]
    stack(x.unbind(1)[::-1]) * y[1, :, None]
roll(x, (1, -2), axis=(0, 2)) + repeat(y, 2, axis=1)[:, 3:7]
    roll(x, (1, -2), (0, 2)) + y.repeat_interleave(2, 1)[:, 3:7]
diff(x, n=2) * broadcast_to(y[0, :, :1], (4, 4))
    diff(x, n=2) * y[0, :, :1]
x[ids] * take(y, ids, axis=2)[0, 0, :, None, None]
    x[ids] * y[0, 0, ids, None, None]
take_along_axis(x, argsort(y, axis=1) // 2, axis=1)
    gather(x, 1, argsort(y, 1) // 2)
sort(x, axis=1, descending=True)
    sort(x, 1, descending=True)[0]
x[x > 0.5]
astype(astype(x, float32) * 2, float64)
    (x.float() * 2).double()
abs(exp(x + 1j * y) / (y - 2j)) + angle(x - 1j * y)
sqrt(x + 0j) * tanh(y + 0j) * conj(log(x + 1j * y))
fft.fft(x + 1j * y, n=8) + fft.ifft(x, n=8, norm='ortho')
fft.irfft(fft.rfft(x, n=5) * y[..., :3], n=5)
fft.irfftn(x + 1j * y) + fft.hfft(x - 1j * y)
"""
SAME = [f"{name}(x)" for name in UNARY.split()] + [f"{name}(x, y[0])" for name in BINARY.split()]
CASES = dict(zip(SAME, SAME, strict=True))
CASES |= {ours: theirs or ours for ours, theirs in re.findall(r"^(\S.*)\n(?: +(.*)\n)?", OTHERS, re.M)}


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def gradients(torch, function, *inputs):
    torch.manual_seed(1)
    results = function(*inputs)
    results = [y for y in (results if isinstance(results, tuple) else [results]) if y.requires_grad]
    heads = [torch.randn(y.shape, dtype=y.dtype) for y in results]
    wanted = [x for x in inputs if x.requires_grad]
    return [y.detach() for y in results], torch.autograd.grad(results, wanted, heads, materialize_grads=True)


@pytest.mark.parametrize("ours", CASES)
def test_array_functions(ours, torch):
    torch.manual_seed(0)
    x, y = ((torch.rand(3, 4, 6, dtype=torch.float64) * 0.9 + 0.05).requires_grad_() for _ in range(2))
    operator = tk.torch_op(eval(f"lambda x, y, ids: {ours}", dict(vars(tk))))
    theirs = eval(f"lambda x, y, ids: {CASES[ours]}", vars(torch) | {"F": torch.nn.functional})
    ids = torch.tensor([2, 0, 2, 2, -1])
    torch.testing.assert_close(*(gradients(torch, f, x, y, ids) for f in (operator, theirs)))


def attention(xp, q, k, v, bias):
    return xp.softmax(q @ k.mT / 4 + bias, axis=-1) @ v


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_it_trains_in_float32_with_and_without_torch_compile(backend, torch):
    operator = tk.torch_op(lambda *x: attention(tk, *x))
    inputs = [torch.randn(2, 200, size, requires_grad=True) for size in (16, 16, 16, 200)]

    def model(*x):
        return operator(*x).transpose(0, 1)

    compiled = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    expected = gradients(torch, lambda *x: attention(torch, *x).transpose(0, 1), *inputs)
    torch.testing.assert_close(gradients(torch, compiled, *inputs), expected, rtol=1e-4, atol=1e-4)


def test_our_backend_inlines_it(torch):
    operator = tk.torch_op(lambda x, power: {"y": x**power, "power": power})
    compiled = torch.compile(lambda x: operator(x + 1, 2)["y"] - 1, backend="tensorkiln", fullgraph=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tensorkiln")
        for size in 3, 5, 6:
            torch.testing.assert_close(compiled(x := torch.randn(size)), x * x + 2 * x)


def test_several_results_of_which_some_are_unused_or_integers(torch):
    x, y = torch.randn(5, requires_grad=True), torch.randn(5)
    a, b, where = tk.torch_op(tk.jit(lambda x, *, y: (x * y, tk.exp(x), tk.argmax(x))))(x, y=y)
    a.sum().backward()
    torch.testing.assert_close((x.grad, b, where), (y, x.exp(), x.argmax()))
    with torch.no_grad():
        assert not tk.torch_op(tk.exp)(x).requires_grad


def test_a_write_to_what_it_saved_is_an_error(torch):
    x = torch.randn(5, requires_grad=True) * 1
    y = tk.torch_op(tk.sin)(x)
    x += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_tensor_elsewhere_is_refused(torch):
    with raises(TypeError, "dense CPU tensor"):
        tk.torch_op(tk.exp)(torch.ones(3, device="meta"))


def test_the_example_learns():
    runpy.run_module("examples.train_layer", run_name="__main__")
