"""Operators that PyTorch would take apart while it traces, before any backend sees them.

Its pieces for interpolation read other pixels than its kernels do, and those for a recurrent layer fix the
length. Under `KeepWhole`, each is instead one custom operator. Its pieces for two margin losses pass on a NaN
that its kernels skip, so those get other pieces.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional
from torch.utils import _pytree as pytree

_INTERPOLATIONS = {
    getattr(torch._C._nn, name): name
    for name in (
        *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
        *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
        *(f"_upsample_{kind}2d_aa" for kind in ("bilinear", "bicubic")),
    )
}
_RECURRENT = {getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
_CALLERS = (
    functional.interpolate,
    functional.upsample,
    functional.upsample_nearest,
    functional.upsample_bilinear,
    functional.multi_margin_loss,
    functional.multilabel_margin_loss,
)

_library = torch.library.Library("tensorkiln", "FRAGMENT")
_library.define(
    "interpolate(Tensor x, str name, SymInt[]? size, bool aligns, float[]? factors,"
    " bool is_channels_last) -> Tensor"
)
_library.define(
    "recurrent(Tensor x, str name, Tensor[] states, Tensor[] weights, bool has_biases, int layers,"
    " bool bidirectional, bool batch_first) -> Tensor[]"
)


def _interpolate(x: Any, name: str, size: Any, aligns: bool, factors: Any, is_channels_last: bool) -> Any:
    return getattr(torch.ops.aten, name).vec(x, size, *[aligns] * ("nearest" not in name), factors)


def _fake_interpolate(
    x: Any, name: str, size: Any, aligns: bool, factors: Any, is_channels_last: bool
) -> Any:
    size = size or [
        own * int(factor) if factor == int(factor) else torch.sym_int(own * factor)
        for own, factor in zip(x.shape[2:], factors, strict=True)
    ]
    return torch.empty(
        [*x.shape[:2], *size], dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x)
    )


def _recurrent(
    x: Any, name: str, states: Any, weights: Any, has_biases: bool, layers: int, *shape: bool
) -> Any:
    results = getattr(torch, name)(
        x, states if name == "lstm" else states[0], weights, has_biases, layers, 0, False, *shape
    )
    return [result.contiguous() for result in results]


def _fake_recurrent(
    x: Any,
    name: str,
    states: Any,
    weights: Any,
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    width = states[0].shape[2] * (1 + bidirectional)
    return [x.new_empty([*x.shape[:2], width]), *(x.new_empty(state.shape) for state in states)]


for _name, _real, _fake in (
    ("interpolate", _interpolate, _fake_interpolate),
    ("recurrent", _recurrent, _fake_recurrent),
):
    _library.impl(_name, _real, "CPU")
    torch.library.register_fake(f"tensorkiln::{_name}", _fake, lib=_library)


def _hinge(margins: Any) -> Any:
    return torch.where(margins > 0, margins, 0)


def _reduced(losses: Any, reduction: int) -> Any:
    return (losses, losses.mean(), losses.sum())[reduction]


def _multi_margin_loss(x: Any, target: Any, p: int, margin: float, weights: Any, reduction: int) -> Any:
    rows, labels = torch.atleast_2d(x), target.reshape(-1, 1)
    terms = _hinge(margin - rows.gather(1, labels) + rows) ** p
    counts = (terms > 0) & (torch.arange(rows.shape[1], device=x.device) != labels)
    terms = torch.where(counts, terms if weights is None else terms * weights[labels], 0)
    return _reduced(terms.mean(1).reshape(target.shape), reduction)


def _multilabel_margin_loss(x: Any, target: Any, reduction: int) -> Any:
    rows, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    is_listed = (labels < 0).cumsum(1) == 0
    labels = torch.where(is_listed, labels, 0)
    is_label = torch.zeros_like(labels).scatter_add(1, labels, is_listed.long()) > 0
    terms = _hinge(1 - rows.gather(1, labels)[:, :, None] + rows[:, None])
    terms = torch.where(is_listed[:, :, None] & ~is_label[:, None], terms, 0)
    return _reduced(terms.sum(1).mean(1).reshape(x.shape[:-1]), reduction)


_LOSSES: dict[Any, Any] = {
    torch._C._nn.multi_margin_loss: _multi_margin_loss,
    torch._C._nn.multilabel_margin_loss: _multilabel_margin_loss,
}


class KeepWhole(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    @staticmethod
    def concerns(function: Any) -> bool:
        """Whether it is such an operator, or may call one."""
        is_users = inspect.isfunction(function) and not function.__module__.startswith("torch.")
        return is_users or function in (*_INTERPOLATIONS, *_RECURRENT, *_CALLERS, *_LOSSES)

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _CALLERS:
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs or {})
        if function in _INTERPOLATIONS and not kwargs and _is_plain(args):
            name, x = _INTERPOLATIONS[function], args[0]
            if len(args) == 4 - ("nearest" in name) and not isinstance(args[-1], float):
                factors = args[-1] and [float(factor) for factor in args[-1]]
                is_channels_last = suggest_memory_format(x) != torch.contiguous_format
                return torch.ops.tensorkiln.interpolate(
                    x, name, args[1], args[2] is True, factors, is_channels_last
                )
        if function in _RECURRENT and not kwargs and _is_plain(args) and isinstance(args[3], bool):
            x, states, weights, has_biases, layers, dropout, training, *shape = args
            states = [states] if torch.is_tensor(states) else list(states)
            if not (dropout and training):
                return tuple(
                    torch.ops.tensorkiln.recurrent(
                        x, _RECURRENT[function], states, weights, has_biases, layers, *shape
                    )
                )
        if function in _LOSSES and not kwargs and args[0].numel():
            return _LOSSES[function](*args)
        return function(*args, **kwargs or {})


def _is_plain(args: Sequence[Any]) -> bool:
    """The custom operators have no gradients, no rules for autocast, and only a kernel for the CPU."""
    tensors = [x for x in pytree.tree_leaves(args) if torch.is_tensor(x)]
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    is_cast = torch.is_autocast_enabled("cpu") and len(tensors) > 1
    return not needs_gradient and not is_cast and all(x.is_cpu for x in tensors)
