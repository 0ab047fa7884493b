"""Operators that make a tensor from numbers, random ones among them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    TORCH_DTYPES,
    Expr,
    Result,
    Size,
    Tensor,
    at,
    compute,
    convert,
    each,
    full,
    is_complex,
    is_float,
    is_integral,
    most,
    reshape,
    select,
    wide,
    widen,
)
from tensorkiln._torch.aten.table import lowers, refuse


def _filled(out: Result, value: Tensor | Expr) -> Tensor:
    return full(out.shape, at(value, []), out.dtype)


lowers("zeros zeros_like zero")(lambda out, shape: _filled(out, 0))
lowers("ones ones_like")(lambda out, shape: _filled(out, 1))
lowers("new_zeros")(lambda out, x, shape: _filled(out, 0))
lowers("new_ones")(lambda out, x, shape: _filled(out, 1))
lowers("full full_like fill.Scalar fill.Tensor")(lambda out, shape, value: _filled(out, value))
lowers("new_full")(lambda out, x, shape, value: _filled(out, value))
lowers("scalar_tensor")(_filled)
lowers("empty.memory_format empty_like", is_determined=False)(lambda out, shape: _filled(out, 0))
lowers("new_empty empty_strided empty_permuted", is_determined=False)(lambda out, a, b: _filled(out, 0))
lowers("new_empty_strided", is_determined=False)(lambda out, x, shape, strides: _filled(out, 0))
lowers("eye eye.m")(lambda out, n, m=None: compute(out.shape, lambda i, j: i == j))


@lowers("arange.start_step arange.start")
def _arange(out: Result, start: Expr, end: Expr, step: Expr = 1) -> Tensor:
    dtype = tk.int64 if is_integral(out.dtype) else tk.float64
    return compute(out.shape, lambda i: convert(start, dtype) + convert(step, dtype) * i.astype(dtype))


lowers("arange")(lambda out, end: _arange(out, 0, end))
lowers("prims::iota")(lambda out, n, *, start, step, requires_grad: _arange(out, start, None, step))


def _evenly_spaced(out: Result, start: Tensor | Expr, end: Tensor | Expr, dtype: tk.DType) -> Tensor:
    """Each half is counted from its own end, so both ends are exact."""
    if is_complex(out.dtype):
        raise refuse("complex numbers are not supported")
    (count,) = out.shape
    first, last = (
        convert(at(x, []), dtype).astype(wide(dtype) if is_float(dtype) else "float64") for x in (start, end)
    )
    step = (last - first) / convert(most(count - 1, 1), first.dtype)

    def element(i: Expr) -> Expr:
        rising = select(count > 1, first + step * i.astype(step.dtype), first)
        return select(i < most(count // 2, 1), rising, last - step * (count - 1 - i).astype(step.dtype))

    return compute(out.shape, element)


def _overloads(name: str) -> str:
    return f"{name} {name}.Tensor_Tensor {name}.Tensor_Scalar {name}.Scalar_Tensor"


@lowers(_overloads("linspace"))
def _linspace(out: Result, start: Tensor | Expr, end: Tensor | Expr, steps: int) -> Tensor:
    return _evenly_spaced(out, start, end, out.dtype)


@lowers(_overloads("logspace"))
def _logspace(out: Result, start: Tensor | Expr, end: Tensor | Expr, steps: int, base: float) -> Tensor:
    start, end = (convert(at(x, []), out.dtype) for x in (start, end))
    return each(
        lambda power: te.power(convert(base, tk.float64), power), _evenly_spaced(out, start, end, tk.float64)
    )


# Only `tk.compile` uses these. Under `torch.compile`, PyTorch's generator and its seed stay in charge.


def _draw(kind: str, out: Result) -> Tensor:
    return tk.op(f"Random{kind}Like", full(out.shape, 0, tk.float64))


def _uniform(out: Result, low: Expr = 0, high: Expr = 1) -> Tensor:
    # With no more digits than the dtype has, so that none rounds up to 1.
    grid = 2 / torch.finfo(TORCH_DTYPES[out.dtype]).eps
    return each(lambda u: low + te.floor(u * grid) / grid * (high - low), _draw("Uniform", out))


def _normal(out: Result, mean: Tensor | Expr = 0, std: Tensor | Expr = 1) -> Tensor:
    return each(lambda z, mean, std: mean + z * std, _draw("Normal", out), mean, std)


def _below(out: Result, chance: Tensor | Expr) -> Tensor:
    return each(lambda u, chance: u < chance, _draw("Uniform", out), chance)


def _integers(out: Result, low: Size, high: Size) -> Tensor:
    return each(lambda u: low + (u * (high - low)).astype("int64"), _draw("Uniform", out))


def _random(names: str, function: Callable[..., Any]) -> None:
    lowers(names, is_random=True, is_determined=False)(function)


def _dropout(out: Sequence[Result], x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    p = 0 if train is False else p
    kept = _below(out[0], 1 - p)
    return [each(lambda v, keeps: v * keeps * (1 / (1 - p) if p < 1 else 0), widen(x), kept), kept]


def _exponential(out: Result, x: Tensor, rate: float = 1) -> Tensor:
    return each(lambda u: -te.log1p(-u) / rate, _draw("Uniform", out))


def _multinomial(out: Result, weights: Tensor, count: Size, replacement: bool) -> Tensor:
    if replacement:
        rows = tk.log(reshape(weights, [math.prod(weights.shape[:-1]), weights.shape[-1]]))
        return reshape(tk.op("Multinomial", rows, sample_size=count, dtype="int64"), out.shape)
    # The winners of a race in which each has an exponential time.
    times = _exponential(Result(weights.shape, tk.float64), weights)
    return tk.op("TopK", each(lambda w, t: w / t, weights, times), [count])[1]


_random("rand rand_like", lambda out, shape: _uniform(out))
_random("uniform", lambda out, x, low, high: _uniform(out, low, high))
_random("randn randn_like", lambda out, shape: _normal(out))
_random("normal_functional", lambda out, x, mean, std: _normal(out, mean, std))
_random("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor", _normal)
_random("normal.float_float", lambda out, mean, std, shape: _normal(out, mean, std))
_random("bernoulli", _below)
_random("bernoulli.p bernoulli.Tensor", lambda out, x, chance: _below(out, chance))
_random("randint", lambda out, high, shape: _integers(out, 0, high))
_random("randint.low", lambda out, low, high, shape: _integers(out, low, high))
_random("randint_like", lambda out, x, high: _integers(out, 0, high))
_random("randint_like.low_dtype", lambda out, x, low, high: _integers(out, low, high))
_random("randperm", lambda out, n: tk.op("TopK", _draw("Uniform", out), [n])[1])
_random("exponential", _exponential)
_random("multinomial", _multinomial)
_random("native_dropout", _dropout)
