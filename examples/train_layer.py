"""Defines a layer as a formula, and trains a small PyTorch model with it.

The layer is a moving average whose rate of forgetting depends on the input. PyTorch has no such operator, and
here it needs no backward pass of its own.
"""

from typing import Any

import torch

import tensorkiln as tk
from tensorkiln import te


@tk.torch_op
def gated_average(gates: Any, values: Any) -> Any:
    """For [time, batch, channels]: h[t] = g * h[t - 1] + (1 - g) * values[t], with g = sigmoid(gates[t])."""
    keep, h = tk.sigmoid(gates), te.placeholder(values.shape)
    first = te.compute((1, *values.shape[1:]), lambda _, b, c: (1 - keep[0, b, c]) * values[0, b, c])
    later = te.compute(
        values.shape, lambda t, b, c: keep[t, b, c] * h[t - 1, b, c] + (1 - keep[t, b, c]) * values[t, b, c]
    )
    return te.scan(first, later, h)


def batch() -> tuple[Any, Any]:
    """The task is to remember the one number of a sequence that is marked."""
    numbers, marks = torch.randn(20, 64, 1), torch.eye(20)[:, torch.randint(20, (64,)), None]
    return torch.cat([numbers, marks], -1), (numbers * marks).sum(0)


def main() -> None:
    torch.manual_seed(0)
    encode, decode = torch.nn.Linear(2, 32), torch.nn.Linear(16, 1)
    optimiser = torch.optim.Adam([*encode.parameters(), *decode.parameters()], lr=0.05)
    for step in range(301):
        x, wanted = batch()
        loss = torch.nn.functional.mse_loss(decode(gated_average(*encode(x).chunk(2, -1))[-1]), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    assert loss.item() < 0.05


if __name__ == "__main__":
    main()
