"""The operators that are rewritten in terms of plainer ones before a graph is lowered."""

import functools
import math
from typing import Any

import torch
from torch.nn import functional

from tensorkiln._torch.aten.table import TABLE

_KEY_PADDING = 1  # A mask of that type is [batch, key]. The others broadcast to [batch, head, query, key].


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    query, key, value = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    scores = query @ key.transpose(2, 3) / math.sqrt(width // heads)
    if mask is not None:
        # As in PyTorch's kernel, any number but zero hides a key.
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool(), -math.inf
        )
    weights = scores.softmax(-1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Any,
    first_shift: Any,
    second_scale: Any,
    second_shift: Any,
    up_weight: Any,
    up_bias: Any,
    down_weight: Any,
    down_bias: Any,
    mask: Any = None,
    mask_type: int | None = None,
) -> Any:
    def attend(x: Any) -> Any:
        projections = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


_OURS = {
    # `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` use these for inference.
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
# PyTorch has these too, but does not use them to reach its core operators.
_FURTHER = """_addmm_activation _batch_norm_no_update _euclidean_dist
    narrow_copy tril_indices triu_indices unbind_copy"""


@functools.cache
def decompositions(composites: bool) -> dict[Any, Any]:
    """PyTorch's own, for what has no lowering. `torch.compile` takes composite operators apart by itself."""
    table = torch.export.default_decompositions()
    table = dict(table.materialize() if composites else table.decomp_table)
    table |= torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    return _OURS | {
        operator: function
        for operator, function in table.items()
        # In pieces, a random operator would draw other numbers from the same seed.
        if operator not in TABLE and (composites or torch.Tag.nondeterministic_seeded not in operator.tags)
    }
