"""Computations as plain `te` formulas, each beside the same thing in PyTorch, NumPy and ONNX."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tensorkiln import te

Formula = Any
"""What `te.compute` gives depends on its function: a tensor, or several."""


@dataclass(frozen=True)
class Case:
    name: str
    shapes: list[tuple[int, ...]]
    """Of the inputs, which are all fed at run time: nothing is packed beforehand."""
    formula: Callable[..., Formula]
    pytorch: Callable[..., Any]
    onnx: str | None = None
    """Nodes, in ONNX's text syntax, from the inputs a, b, c and d to y."""
    numpy: Callable[..., Any] | None = None


def matmul(a: te.Tensor, b: te.Tensor) -> Formula:
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def batched_matmul(a: te.Tensor, b: te.Tensor) -> Formula:
    k = te.reduce_axis((0, a.shape[2]), "k")
    return te.compute((*a.shape[:2], b.shape[2]), lambda n, i, j: te.sum(a[n, i, k] * b[n, k, j], axis=k))


def matmul_left_transposed(a: te.Tensor, b: te.Tensor) -> Formula:
    k = te.reduce_axis((0, a.shape[0]), "k")
    return te.compute((a.shape[1], b.shape[1]), lambda i, j: te.sum(a[k, i] * b[k, j], axis=k))


def matmul_right_transposed(a: te.Tensor, b: te.Tensor) -> Formula:
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum(a[i, k] * b[j, k], axis=k))


def convolution(x: te.Tensor, w: te.Tensor) -> Formula:
    batch, channels, height, width = x.shape
    c, r, s = te.reduce_axis((0, channels), "c"), te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")

    def element(n: te.PrimExpr, f: te.PrimExpr, i: te.PrimExpr, j: te.PrimExpr) -> te.PrimExpr:
        row, column = i + r - 1, j + s - 1
        inside = te.all(row >= 0, row < height, column >= 0, column < width)
        return te.sum(te.if_then_else(inside, x[n, c, row, column], 0.0) * w[f, c, r, s], axis=[c, r, s])

    return te.compute((batch, w.shape[0], height, width), element)


def softmax(x: te.Tensor) -> Formula:
    rows, columns = x.shape
    k = te.reduce_axis((0, columns), "k")
    top = te.compute((rows,), lambda i: te.max(x[i, k], axis=k))
    raised = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - top[i]))
    total = te.compute((rows,), lambda i: te.sum(raised[i, k], axis=k))
    return te.compute(x.shape, lambda i, j: raised[i, j] / total[i])


def layer_norm(x: te.Tensor, residual: te.Tensor, scale: te.Tensor, shift: te.Tensor) -> Formula:
    rows, columns = x.shape
    k = te.reduce_axis((0, columns), "k")
    z = te.compute(x.shape, lambda i, j: x[i, j] + residual[i, j])
    mean = te.compute((rows,), lambda i: te.sum(z[i, k], axis=k) / columns)
    variance = te.compute(
        (rows,), lambda i: te.sum((z[i, k] - mean[i]) * (z[i, k] - mean[i]), axis=k) / columns
    )
    return te.compute(
        x.shape, lambda i, j: (z[i, j] - mean[i]) / te.sqrt(variance[i] + 1e-5) * scale[j] + shift[j]
    )


def gelu(x: te.Tensor, bias: te.Tensor) -> Formula:
    def element(i: te.PrimExpr, j: te.PrimExpr) -> Formula:
        z = x[i, j] + bias[j]
        return 0.5 * z * (1 + te.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))

    return te.compute(x.shape, element)


def blur(x: te.Tensor) -> Formula:
    batch, channels, height, width = x.shape
    r, s = te.reduce_axis((0, 5), "r"), te.reduce_axis((0, 5), "s")
    return te.compute(
        (batch, channels, height - 4, width - 4),
        lambda n, c, i, j: te.sum(x[n, c, i + r, j + s], axis=[r, s]) / 25,
    )


def distances(a: te.Tensor, b: te.Tensor) -> Formula:
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute(
        (a.shape[0], b.shape[0]), lambda i, j: te.sum((a[i, k] - b[j, k]) * (a[i, k] - b[j, k]), axis=k)
    )


def _product(name: str, formula: Callable[..., Formula], *shapes: tuple[int, ...]) -> Case:
    return Case(name, list(shapes), formula, torch.matmul, "y = MatMul(a, b)", np.matmul)


PRODUCTS = [
    _product("matmul 1024x1024x1024", matmul, (1024, 1024), (1024, 1024)),
    _product("matmul 128x768x3072", matmul, (128, 768), (768, 3072)),
    _product("batched 13 of 197x65x199", batched_matmul, (13, 197, 65), (13, 65, 199)),
    Case(
        "A'B 333x517x421",
        [(517, 333), (517, 421)],
        matmul_left_transposed,
        lambda a, b: a.T @ b,
        "y = Gemm<transA = 1>(a, b)",
        lambda a, b: a.T @ b,
    ),
    Case(
        "AB' 509x383x771",
        [(509, 383), (771, 383)],
        matmul_right_transposed,
        lambda a, b: a @ b.T,
        "y = Gemm<transB = 1>(a, b)",
        lambda a, b: a @ b.T,
    ),
    Case(
        "3x3 conv 64x56x56 to 64",
        [(1, 64, 56, 56), (64, 64, 3, 3)],
        convolution,
        lambda x, w: functional.conv2d(x, w, padding=1),
        "y = Conv<pads = [1, 1, 1, 1]>(a, b)",
    ),
]

FUSIONS = [
    Case("softmax 4096x1024", [(4096, 1024)], softmax, lambda x: torch.softmax(x, -1), "y = Softmax(a)"),
    Case(
        "add, layer norm 4096x768",
        [(4096, 768), (4096, 768), (768,), (768,)],
        layer_norm,
        lambda x, residual, scale, shift: functional.layer_norm(x + residual, (768,), scale, shift),
        "z = Add(a, b) y = LayerNormalization(z, c, d)",
    ),
    Case(
        "add, tanh-GELU 4096x3072",
        [(4096, 3072), (3072,)],
        gelu,
        lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
        'z = Add(a, b) y = Gelu<approximate = "tanh">(z)',
    ),
    Case(
        "5x5 blur 3x1080x1920",
        [(1, 3, 1080, 1920)],
        blur,
        lambda x: functional.avg_pool2d(x, 5, stride=1),
        "y = AveragePool<kernel_shape = [5, 5]>(a)",
    ),
    Case(
        "distances 1024x1024x128",
        [(1024, 128), (1024, 128)],
        distances,
        lambda a, b: (a[:, None] - b[None]).square().sum(-1),
    ),
]
