"""Attention over thousands of tokens, with and without a causal mask, beside PyTorch's fused kernel."""

from functools import partial

import numpy as np
import onnx.parser

import tensorkiln as tk
from bench import corpus, options, timing
from bench.table import Table

# Heads of queries, heads of keys, and the size of a head.
_SHAPES = ((8, 8, 64), (8, 2, 128))


def _compile(heads: int, kv_heads: int, size: int, causal: bool) -> tk.Program:
    ports = f"float[1, {heads}, n, {size}] q, " + ", ".join(
        f"float[1, {kv_heads}, n, {size}] {it}" for it in "kv"
    )
    text = f"attention ({ports}) => (y) {{ y = Attention<is_causal = {causal:d}>(q, k, v) }}"
    return tk.compile(onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {text}'))


def main(argv: list[str]) -> None:
    import torch

    parser = options.basic_parser("attention", __doc__, 8)
    parser.add_argument("--length", type=options.positive, default=4096)
    given = parser.parse_args(argv)
    options.start(given)
    torch.set_num_threads(given.threads)
    print(f"PyTorch {torch.__version__}, {given.length} tokens. Above 1, Tensorkiln is faster.\n")
    table = Table(
        [
            "heads, of keys, size",
            "unmasked, ms",
            "vs PyTorch",
            "causal, ms",
            "vs PyTorch",
            "causal over unmasked",
        ]
    )
    for heads, kv_heads, size in _SHAPES:
        random = np.random.default_rng(0)
        qkv = [
            random.standard_normal((1, count, given.length, size), np.float32)
            for count in (heads, kv_heads, kv_heads)
        ]
        contenders: dict[str, timing.Contender] = {}
        for mask in "unmasked", "causal":
            ours = contenders[mask] = partial(_compile(heads, kv_heads, size, mask == "causal"), *qkv)
            theirs = contenders[f"PyTorch {mask}"] = partial(
                torch.nn.functional.scaled_dot_product_attention,
                *map(torch.from_numpy, qkv),
                is_causal=mask == "causal",
                enable_gqa=True,
            )
            corpus.check(mask, np.asarray(ours()), theirs().numpy())
        timings, cells = timing.compare(contenders, given.rounds), []
        for mask in "unmasked", "causal":
            cells += [
                f"{timings.seconds(mask) * 1e3:.1f}",
                f"{timings.speedup(mask, over=f'PyTorch {mask}'):.2f}x",
            ]
        table.add(
            [f"{heads}, {kv_heads}, {size}", *cells, f"{timings.speedup('unmasked', over='causal'):.2f}"]
        )
