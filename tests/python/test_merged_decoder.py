"""A merged decoder, as Hugging Face Optimum writes them: one `If` tells the first step from the rest."""

import numpy as np
import pytest
from onnx_text import assert_close, model, noise, run
from onnxruntime_oracle import session_of
from reports import report, specialises, weight_bytes

import tensorkiln as tk

HEADS, HEAD, WORDS = 2, 32, 50
WIDTH = HEADS * HEAD
CACHES = ["self_key", "self_value", "cross_key", "cross_value"]


def heads(source, weight, result):
    return f"""
        {result}_flat = MatMul({source}, {weight})
        {result}_lead = Shape<end = 2>({source})
        {result}_shape = Concat<axis = 0>({result}_lead, head_shape)
        {result}_split = Reshape({result}_flat, {result}_shape)
        {result} = Transpose<perm = [0, 2, 1, 3]>({result}_split)"""


def attend(source, kind, key, value, mask, result):
    return f"""{heads(source, f"w_{kind}_query", f"{result}_q")}
        {result}_kt = Transpose<perm = [0, 1, 3, 2]>({key})
        {result}_scores = MatMul({result}_q, {result}_kt)
        {result}_masked = Where({mask}, {result}_scores, lowest)
        {result}_weights = Softmax({result}_masked)
        {result}_mixed = MatMul({result}_weights, {value})
        {result}_rows = Transpose<perm = [0, 2, 1, 3]>({result}_mixed)
        {result}_joined_shape = Shape({source})
        {result}_joined = Reshape({result}_rows, {result}_joined_shape)
        {result} = Add({source}, {result}_joined)"""


def branch(p, has_past):
    """`p` starts every name. With a past, the encoder's caches come out as empty constants."""
    before = "Shape<start = 2, end = 3>(past_self_key)" if has_past else "Constant<value_ints = [0]>()"
    nodes = f"""
        {p}length = Shape<start = 1>(input_ids)  {p}count = Squeeze({p}length)
        {p}before = {before}
        {p}first = Squeeze({p}before)  {p}total = Add({p}first, {p}count)
        {p}new = Range({p}first, {p}total, unit)  {p}all = Range(zero, {p}total, unit)
        {p}column = Unsqueeze({p}new, last)  {p}causal = LessOrEqual({p}all, {p}column)
        {p}kept = Cast<to = 9>(encoder_mask)  {p}visible = Unsqueeze({p}kept, middle)
        {p}words = Gather(embeddings, input_ids)  {p}places = Gather(positions, {p}new)
        {p}x = Add({p}words, {p}places)"""
    for cache in CACHES[:2]:
        nodes += heads(f"{p}x", f"w_{cache}", f"{p}new_{cache}")
        past = f"past_{cache}, " if has_past else ""
        nodes += f" {p}{cache} = Concat<axis = 2>({past}{p}new_{cache})"
    for cache in CACHES[2:]:
        empty = f" {p}{cache} = Constant<value = float[0, {HEADS}, 1, {HEAD}] {{}}>()"
        nodes += empty if has_past else heads("encoded", f"w_{cache}", f"{p}{cache}")
    cross = "past_" if has_past else p
    nodes += attend(f"{p}x", "self", f"{p}self_key", f"{p}self_value", f"{p}causal", f"{p}y")
    nodes += attend(f"{p}y", "cross", f"{cross}cross_key", f"{cross}cross_value", f"{p}visible", f"{p}z")
    outputs = ", ".join(f"float[] {p}{name}" for name in ["logits", *CACHES])
    return f"{p} () => ({outputs}) {{ {nodes}  {p}logits = MatMul({p}z, w_out) }}"


def decoder():
    lengths = ["past", "past", "source", "source"]
    pasts = [f"float[batch, {HEADS}, {n}, {HEAD}] past_{c}" for n, c in zip(lengths, CACHES, strict=True)]
    presents = ", ".join(f"float[?, ?, ?, ?] {cache}" for cache in CACHES)
    names = [f"w_{name}" for name in [*CACHES, "self_query", "cross_query"]]
    return model(
        f"""
        g (int64[batch, length] input_ids, float[batch, source, {WIDTH}] encoded,
           int64[batch, source] encoder_mask, {", ".join(pasts)}, bool[1] use_cache_branch)
            => (float[batch, length, {WORDS}] logits, {presents}) {{
            logits, {", ".join(CACHES)} = If(use_cache_branch) <
                then_branch = {branch("later_", True)}, else_branch = {branch("start_", False)}>
        }}""",
        **{name: noise(WIDTH, WIDTH, seed=k) / 16 for k, name in enumerate(names)},
        w_out=noise(WIDTH, WORDS),
        embeddings=noise(WORDS, WIDTH),
        positions=noise(16, WIDTH, seed=9),
        head_shape=[HEADS, HEAD],
        lowest=np.finfo(np.float32).min,
        zero=0,
        unit=1,
        last=[-1],
        middle=[1, 2],
    )


# What callers feed for the caches that the first step does not read: the batch, and the two lengths.
@pytest.mark.parametrize("unread", [(2, 0, 0), (2, 1, 1), (2, 0, 5), (0, 1, 1)])
def test_a_merged_decoder_generates_as_onnx_runtime_does(unread):
    source = decoder()
    program = tk.compile(source)
    peer = session_of(source)
    feeds = {
        "input_ids": np.int64([[1, 2, 3], [4, 5, 6]]),
        "encoded": noise(2, 5, WIDTH),
        "encoder_mask": np.int64([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]),
    }
    for k, cache in enumerate(CACHES):
        feeds[f"past_{cache}"] = np.zeros((unread[0], HEADS, unread[1 + k // 2], HEAD), np.float32)
    for step in range(5):
        feeds["use_cache_branch"] = np.array([step > 0])
        results = run(program, **feeds)
        for result, expected in zip(results, peer.run(None, feeds), strict=True):
            assert_close(result, expected, 1e-4)
        feeds["input_ids"] = results[0][:, -1:].argmax(-1)
        feeds |= {f"past_{c}": kept for c, kept in zip(CACHES, results[1:], strict=True) if kept.size}
    assert feeds["past_self_key"].shape == (2, HEADS, 7, HEAD)
    # Caches that are not read may disagree with the other inputs, but the branch needs no variant.
    variants = report(program)["variants"]["kept"] if specialises(program) else []
    assert [(v["separates_dims"], v["is_general"], v["key"]) for v in variants] in ([], [(True, False, [])])
    assert weight_bytes(program) < 1.2 * sum(len(weight.raw_data) for weight in source.graph.initializer)
