"""Recurrent layers."""

from collections.abc import Sequence
from typing import Any

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten import whole  # noqa: F401
from tensorkiln._torch.aten.formulas import (
    Expr,
    Ints,
    Result,
    Tensor,
    axis_over,
    cast,
    compute,
    drop,
    maximum,
    narrow,
    reshape,
    widen,
)
from tensorkiln._torch.aten.table import lowers

# The operator, where each of its gates is among PyTorch's, and its attributes.
_KINDS: dict[str, tuple[str, Ints, dict[str, Any]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", (0,), {}),
    "rnn_relu": ("RNN", (0,), {"activations": ["Relu"]}),
}


def _projected_lstm(
    x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], backwards: bool
) -> list[Tensor]:
    """The outputs and the last states of one direction, whose last weight projects the hidden state."""
    w, r, *biases, projection = map(widen, weights)
    x = tk.flip(x, 0) if backwards else x
    inputs = sum(biases, tk.matmul(widen(x), w.T))
    (length, batch, _), (width, hidden) = x.shape, projection.shape
    hs, cs = (te.placeholder([length + 1, batch, size], inputs.dtype) for size in (width, hidden))

    def gate(t: Expr, b: Expr, j: Expr) -> Expr:
        k = axis_over(width)
        return inputs(maximum(t - 1, 0), b, j) + te.sum(hs(t - 1, b, k) * r(j, k), k)

    def cell(t: Expr, b: Expr, j: Expr) -> Expr:
        i, f, g = (gates(t, b, j + part * hidden) for part in range(3))
        return te.sigmoid(f) * cs(t - 1, b, j) + te.sigmoid(i) * te.tanh(g)

    def output(t: Expr, b: Expr, j: Expr) -> Expr:
        k = axis_over(hidden)
        return te.sum(te.sigmoid(gates(t, b, k + 3 * hidden)) * te.tanh(cells(t, b, k)) * projection(j, k), k)

    gates = compute([length + 1, batch, 4 * hidden], gate)
    cells = compute(cs.shape, cell)
    h, c = te.scan([widen(state) for state in states], [compute(hs.shape, output), cells], [hs, cs])
    y = narrow(h, 0, 1, length)
    return [
        cast(t, x.dtype)
        for t in (tk.flip(y, 0) if backwards else y, narrow(h, 0, length, 1), narrow(c, 0, length, 1))
    ]


def _direction(
    name: str, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], backwards: bool
) -> list[Tensor]:
    if len(weights) % 2:
        return _projected_lstm(x, states, weights, backwards)
    operator, order, attributes = _KINDS[name]
    hidden = weights[1].shape[1]
    w, r, *biases = (
        tk.concat([narrow(part, 0, k * hidden, hidden) for k in order])[None] for part in weights
    )
    y, *last = tk.op(
        operator,
        *(x, w, r, tk.concat(biases, 1) if biases else None, None, *states),
        outputs=1 + len(states),
        hidden_size=int(hidden),
        direction="reverse" if backwards else "forward",
        **attributes,
    )
    return [reshape(y, drop(y.shape, 1)), *last]


@lowers("tensorkiln::recurrent")
def _recurrent(
    out: Sequence[Result],
    x: Tensor,
    name: str,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    x, directions = tk.swapaxes(x, 0, 1) if batch_first else x, 1 + bidirectional
    share, last_states = len(weights) // (layers * directions), []
    for layer in range(layers):
        outputs = []
        for k in range(layer * directions, (layer + 1) * directions):
            first = [narrow(state, 0, k, 1) for state in states]
            y, *last = _direction(name, x, first, weights[k * share : (k + 1) * share], k % directions == 1)
            outputs.append(y)
            last_states.append(last)
        x = tk.concat(outputs, 2)
    return [tk.swapaxes(x, 0, 1) if batch_first else x, *map(tk.concat, zip(*last_states, strict=True))]
