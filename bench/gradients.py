"""Forward and backward passes of five layers as `tk.torch_op`, beside PyTorch's under `torch.compile`."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

import tensorkiln as tk
from bench import corpus, options, timing
from bench.peers import US
from bench.table import Table
from tensorkiln import te

F = torch.nn.functional


class Layer(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]


def _scan(x: Any, steps: Any, a: Any, b: Any, c: Any) -> Any:
    """Mamba's, for [time, batch, channels] with a few states in each channel."""
    rate, h = tk.softplus(steps), te.placeholder((x.shape[0] + 1, x.shape[1], *a.shape))

    def update(t: Any, i: Any, n: Any, d: Any) -> Any:
        dt = rate[t - 1, i, d]
        return te.exp(-dt * a[n, d] * a[n, d]) * h[t - 1, i, n, d] + dt * b[t - 1, i, n] * x[t - 1, i, d]

    states = te.scan(te.compute((1, *h.shape[1:]), lambda *_: 0.0), te.compute(h.shape, update), h)
    return tk.sum(states[1:] * c[..., None], axis=2)


def _torch_scan(x: Any, steps: Any, a: Any, b: Any, c: Any) -> Any:
    rate, h, results = F.softplus(steps)[:, :, None], x.new_zeros(x.shape[1], *a.shape), []
    for dt, x_t, b_t, c_t in zip(rate, x, b, c, strict=True):
        h = torch.exp(-dt * a * a) * h + dt * b_t[..., None] * x_t[:, None]
        results.append((h * c_t[..., None]).sum(1))
    return torch.stack(results)


def _warp(image: Any, grid: Any) -> Any:
    """Bilinear, with the border's pixels beyond it."""

    def pixel(n: Any, c: Any, i: Any, j: Any) -> Any:
        def neighbours(position: Any, size: int) -> list[tuple[Any, Any]]:
            at = te.min(te.max((position + 1) * ((size - 1) / 2), 0), size - 1)
            low = te.floor(at).astype("int32")
            return [(low, 1 - (at - te.floor(at))), (te.min(low + 1, size - 1), at - te.floor(at))]

        rows, columns = (
            neighbours(grid[n, i, j, 1], image.shape[2]),
            neighbours(grid[n, i, j, 0], image.shape[3]),
        )
        return sum(image[n, c, y, x] * (up * along) for y, up in rows for x, along in columns)

    return te.compute((*image.shape[:2], *grid.shape[1:3]), pixel)


LAYERS = {
    "attention with a bias": Layer(
        lambda q, k, v, bias: tk.softmax(q @ k.mT / 8 + bias) @ v,
        lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias),
        [(4, 8, 256, 64)] * 3 + [(8, 256, 256)],
    ),
    "gated MLP": Layer(
        lambda x, gate, up, down: (tk.silu(x @ gate) * (x @ up)) @ down,
        lambda x, gate, up, down: (F.silu(x @ gate) * (x @ up)) @ down,
        [(512, 512), (512, 1408), (512, 1408), (1408, 512)],
    ),
    "selective scan": Layer(
        _scan, _torch_scan, [(64, 4, 256), (64, 4, 256), (16, 256), (64, 4, 16), (64, 4, 16)]
    ),
    "layer norm of a sum": Layer(
        lambda x, y, gain, bias: tk.layer_norm(x + y, gain, bias),
        lambda x, y, gain, bias: F.layer_norm(x + y, gain.shape, gain, bias),
        [(4096, 768), (4096, 768), (768,), (768,)],
    ),
    "warp": Layer(
        _warp,
        partial(F.grid_sample, padding_mode="border", align_corners=True),
        [(4, 16, 128, 128), (4, 128, 128, 2)],
    ),
}


def both_passes(function: Callable[..., Any], inputs: Sequence[Any], head: Any) -> Any:
    return torch.autograd.grad(function(*inputs), inputs, head)


def main(argv: list[str]) -> None:
    given = options.basic_parser("gradients", __doc__, timing.ROUNDS).parse_args(argv)
    torch.set_num_threads(given.threads)
    options.start(given)
    print(f"PyTorch {torch.__version__}. Above 1, we are faster.\n")
    table, ratios = Table(["layer".ljust(22), "time, ms", "vs torch.compile", "vs eager PyTorch"]), []
    for name, layer in LAYERS.items():
        torch.manual_seed(0)
        inputs = [(torch.randn(shape) / 2).requires_grad_() for shape in layer.shapes]
        head = torch.randn_like(layer.theirs(*inputs))
        functions = {
            US: tk.torch_op(layer.ours),
            "compiled": torch.compile(layer.theirs),
            "eager": layer.theirs,
        }
        calls = {key: partial(both_passes, function, inputs, head) for key, function in functions.items()}
        for ours, theirs in zip(calls[US](), calls["eager"](), strict=True):
            corpus.check(US, ours.numpy(), theirs.numpy())
        timings = timing.compare(calls, given.rounds)
        ratios.append(timings.speedup(US, over="compiled"))
        table.add(
            [
                name,
                f"{timings.seconds(US) * 1e3:.2f}",
                f"{ratios[-1]:.2f}x",
                f"{timings.speedup(US, over='eager'):.2f}x",
            ]
        )
    table.add(["geometric mean", "", f"{statistics.geometric_mean(ratios):.2f}x", ""])
