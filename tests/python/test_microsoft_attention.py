"""The attention operators of com.microsoft, against ONNX Runtime."""

import numpy as np
import onnx_text
import pytest
from onnx_text import assert_close, run
from onnxruntime_oracle import Constant, Random, assert_agrees, check, one_node, session_of
from tensor_support import raises

import tensorkiln as tk

BATCH, LENGTH, HEADS, SIZE = 2, 5, 4, 16
WIDTH = HEADS * SIZE


def mask_of(kind, keys):
    r = Random(1)
    return {
        None: None,
        "lengths": np.int32([keys, 2]),
        "ranges": np.int32([keys, 4, 1, 2]),
        "keys": r.integers(0, 2, BATCH, keys) | (np.arange(keys, dtype="int32") == 0),
        "pairs": r.integers(0, 2, BATCH, LENGTH, keys) | (np.arange(keys, dtype="int32") == 0),
    }[kind]


@pytest.mark.parametrize(
    ("mask", "past", "biased", "attributes"),
    [
        (None, 0, False, {}),
        ("lengths", 0, True, {"scale": 0.4}),
        ("ranges", 0, False, {"mask_filter_value": -2.0}),
        ("keys", 3, False, {"unidirectional": 1}),
        ("pairs", 3, False, {"unidirectional": 1, "mask_filter_value": -3.0}),
        (None, 0, True, {"unidirectional": 1, "qkv_hidden_sizes": [80, 80, 32]}),
    ],
)
def test_attention(mask, past, biased, attributes):
    r = Random()
    check(
        "Attention",
        r.reals(BATCH, LENGTH, 24),
        Constant(r.reals(24, 3 * WIDTH) / 5),
        Constant(r.reals(3 * WIDTH)),
        mask_of(mask, past + LENGTH),
        r.reals(2, BATCH, HEADS, past, SIZE) if past else None,
        r.reals(1, HEADS, LENGTH, LENGTH) if biased else None,
        outputs=2 if past else 1,
        num_heads=HEADS,
        **attributes,
    )


def test_attention_over_a_cache_with_spare_room():
    """ONNX Runtime takes this only on a GPU."""
    r = Random()
    inputs = [r.reals(BATCH, 2, 24), r.reals(24, 3 * WIDTH) / 5, r.reals(3 * WIDTH), None]
    past, attributes = r.reals(2, BATCH, HEADS, 7, SIZE), {"num_heads": HEADS, "unidirectional": 1}
    model, feed = one_node("Attention", [*inputs, past[:, :, :, :3]], 2, **attributes)
    wanted, present = session_of(model).run(None, feed)
    model, feed = one_node(
        "Attention", [*inputs, past, None, np.int32([3])], 2, past_present_share_buffer=1, **attributes
    )
    y, cache = run(model, **feed)
    assert_close(y, wanted)
    assert_close(cache, np.concatenate([present, past[:, :, :, 5:]], 3))


@pytest.mark.parametrize("attributes", [{}, {"do_rotary": 1, "past_present_share_buffer": 1}])
def test_quantised_attention(attributes):
    r = Random()
    weights = Constant(r.codes(24, 3 * WIDTH)), Constant(r.reals(3 * WIDTH))
    scales = np.float32(0.01), Constant(r.scales(3 * WIDTH) / 9)
    zero_points = np.uint8(120), Constant(r.codes(3 * WIDTH))
    check(
        "QAttention",
        r.codes(BATCH, LENGTH, 24),
        *weights,
        *scales,
        mask_of("keys", LENGTH),
        *zero_points,
        num_heads=HEADS,
        **attributes,
    )


@pytest.mark.parametrize(
    ("mask", "keys", "past", "biased", "attributes"),
    [
        (None, 7, 0, False, {}),
        ("lengths", 7, 0, True, {"scale": 0.3}),
        ("keys", LENGTH, 3, True, {"unidirectional": 1}),
        ("pairs", LENGTH, 2, False, {"mask_filter_value": -1.0}),
        (None, LENGTH, 0, False, {"unidirectional": 1}),
        (None, 7, 0, False, {"unidirectional": 1}),
    ],
)
def test_multi_head_attention(mask, keys, past, biased, attributes):
    r = Random()
    inputs = [
        r.reals(BATCH, LENGTH, WIDTH),
        r.reals(BATCH, keys, WIDTH),
        r.reals(BATCH, keys, WIDTH),
        Constant(r.reals(3 * WIDTH)) if biased else None,
        mask_of(mask, past + keys),
        r.reals(BATCH, 1, LENGTH, past + keys) if biased else None,
        *(r.reals(BATCH, HEADS, past, SIZE) for _ in range(2 if past else 0)),
    ]
    model, feed = one_node("MultiHeadAttention", inputs, 4 if past else 1, num_heads=HEADS, **attributes)
    model.graph.output[-1].type.tensor_type.elem_type = 1
    assert_agrees(model, feed)


def with_scores(operator, inputs, **attributes):
    model, feed = one_node(operator, inputs, 4, **attributes)
    model.graph.output[-1].type.tensor_type.elem_type = 1
    return model, feed


@pytest.mark.parametrize("beams", [None, 2])
def test_multi_head_attention_over_a_cache_with_spare_room(beams):
    def step(used, length):
        r, rows = Random(used), 4
        mask = r.integers(0, 2, rows, used + length) | (np.arange(used + length, dtype="int32") == 0)
        inputs = [
            *r.reals(3, rows, length, WIDTH),
            r.reals(3 * WIDTH),
            mask,
            r.reals(1, HEADS, length, used + length),
        ]
        inputs += [*r.reals(2, rows, HEADS, 8, SIZE), np.int32([used])]
        inputs.append(beams and r.integers(0, beams, rows // beams, beams, 8))
        model, feed = with_scores("MultiHeadAttention", inputs, num_heads=HEADS, unidirectional=1)
        for port in model.graph.input[4:6]:
            port.type.tensor_type.shape.dim[-1].dim_param = "total"
        return model, feed

    model, _ = step(0, 1)
    program, session = tk.compile(model), session_of(model)
    for used, length in [(0, 3), (3, 1), (4, 2), (7, 1)]:
        _, feed = step(used, length)
        for actual, wanted in zip(run(program, **feed), session.run(None, feed), strict=True):
            assert_close(actual, wanted)
    with raises(ValueError, "the cache has no room"):
        program.run(step(7, 2)[1])
    if beams:
        with raises(IndexError, "the beams, by cache_indirection"):
            program.run(feed | {"in9": feed["in9"] + 1})


def test_decoder_masked_attention():
    r, rows = Random(), 4
    query, *fresh = r.reals(3, rows, 1, WIDTH)
    cache, bias = r.reals(2, rows, HEADS, 6, SIZE), r.reals(3 * WIDTH)
    masks = [r.integers(0, 2, rows, 4), r.reals(1, HEADS, 1, 4)]
    inputs = [query, *fresh, *masks, *cache, np.int32([3]), np.int32([2]), r.integers(0, 2, 2, 2, 6), bias]
    attributes = {"mask_filter_value": -2.0, "past_present_share_buffer": 1, "output_qk": 1}
    assert_agrees(*with_scores("DecoderMaskedMultiHeadAttention", inputs, num_heads=HEADS, **attributes))
    check("DecoderMaskedMultiHeadAttention", query, *cache, *[None] * 7, bias, num_heads=HEADS)


def test_multi_head_attention_on_cached_keys_and_narrower_values():
    r = Random()
    query, bias = r.reals(BATCH, 1, WIDTH), r.reals(3 * WIDTH)
    check("MultiHeadAttention", query, *r.reals(2, BATCH, HEADS, 9, SIZE), bias, num_heads=HEADS)
    check("MultiHeadAttention", query, r.reals(BATCH, 9, WIDTH), r.reals(BATCH, 9, 8), num_heads=HEADS)


def test_multi_head_attention_on_packed_inputs():
    """ONNX Runtime takes these only on a GPU."""
    packed = Random().reals(BATCH, LENGTH, HEADS, 3, SIZE)
    apart = [packed[:, :, :, k].reshape(BATCH, LENGTH, WIDTH) for k in range(3)]
    model, feed = one_node("MultiHeadAttention", apart, num_heads=HEADS)
    [wanted] = session_of(model).run(None, feed)
    for inputs in [[packed], [apart[0], packed[:, :, :, 1:]]]:
        model, feed = one_node("MultiHeadAttention", inputs, num_heads=HEADS)
        assert_close(run(model, **feed)[0], wanted)


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((BATCH, LENGTH, WIDTH), [3], 8, {}),
        ((BATCH, LENGTH, WIDTH), None, 4, {"num_heads": HEADS, "rotary_embedding_dim": 8, "interleaved": 1}),
        ((BATCH, HEADS, LENGTH, SIZE), None, 8, {"scale": 2.0, "is_packed_batching": 1}),
        ((BATCH, LENGTH, WIDTH), None, 8, {"num_heads": HEADS, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes):
    r = Random()
    positions = np.int64(positions) if positions else r.integers(0, 12, BATCH, LENGTH, dtype="int64")
    check("RotaryEmbedding", r.reals(*shape), positions, *map(Constant, r.reals(2, 12, pairs)), **attributes)


def group_query_inputs(tokens, length, held, *, packed=False, pairs=0, extras=(), dtype="float32"):
    """`tokens` has each sample's count after the step, and `held` is the length of the cache before it."""
    r, batch = Random(), len(tokens)
    qkv = [r.reals(batch, length, heads * SIZE, dtype=dtype) for heads in (HEADS, 2, 2)]
    optional = {
        "positions": r.integers(0, 20, batch, length, dtype="int64"),
        "bias": r.reals(batch, 1, length, max(tokens), dtype=dtype),
        "sink": r.reals(HEADS, dtype=dtype),
    }
    return [
        *([np.concatenate(qkv, 2), None, None] if packed else qkv),
        *([None, None] if held is None else r.reals(2, batch, 2, held, SIZE, dtype=dtype)),
        np.int32(tokens) - 1,
        np.int32(max(tokens)),
        *(map(Constant, r.reals(2, 20, pairs, dtype=dtype)) if pairs else [None, None]),
        *(value if name in extras else None for name, value in optional.items()),
    ]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        (group_query_inputs([5, 5], 5, None), {}),
        (group_query_inputs([5, 5], 5, 0, packed=True, pairs=8), {"do_rotary": 1, "scale": 0.5}),
        (group_query_inputs([8, 3], 1, 7, pairs=8), {"do_rotary": 1, "rotary_interleaved": 1}),
        (group_query_inputs([6, 4], 1, 12), {"softcap": 1.5}),
        (group_query_inputs([9], 4, 5, extras=["bias"]), {"local_window_size": 3, "softcap": 2.0}),
        (group_query_inputs([7, 7], 1, 6, pairs=8, extras=["positions"]), {"do_rotary": 1}),
        (group_query_inputs([5, 5], 5, 0, pairs=8, extras=["positions"]), {"do_rotary": 1}),
        (group_query_inputs([9], 4, 5, extras=["sink"]), {}),
        (group_query_inputs([9], 4, 5), {"smooth_softmax": 1}),
        (group_query_inputs([9], 4, 5), {"causal": 0}),
    ],
)
def test_group_query_attention(inputs, attributes):
    check_group_query(inputs, **attributes)


def check_group_query(inputs, outputs=3, tolerance=2e-5, **attributes):
    model, feed = one_node(
        "GroupQueryAttention", inputs, outputs, num_heads=HEADS, kv_num_heads=2, **attributes
    )
    assert_agrees(model, feed, tolerance)


@pytest.mark.parametrize(("tokens", "length", "held"), [([6, 3], 1, 8), ([7], 3, 7), ([4, 4], 4, 4)])
def test_group_query_attention_with_no_new_keys(tokens, length, held):
    """A layer reads the cache of an earlier one, which has this step's tokens already."""
    inputs = group_query_inputs(tokens, length, held, pairs=8)
    inputs[1:3] = [x[:, :0] for x in inputs[1:3]]
    check_group_query(inputs, do_rotary=1, local_window_size=3)


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize(
    "inputs",
    [group_query_inputs([6, 4], 1, 9, extras=["sink"]), group_query_inputs([9], 4, 5, extras=["bias"])],
)
def test_group_query_attention_gives_its_scores(inputs, stage):
    check_group_query(inputs, 4, qk_output=stage, softcap=2.0, local_window_size=3)


@pytest.mark.parametrize("held", [3, 5])
def test_group_query_attention_with_a_sliding_cache(held):
    def step(tokens, length):
        inputs = group_query_inputs(tokens, length, held, pairs=8, extras=["bias"])
        inputs[7:9] = map(Constant, Random().reals(2, 20, 8))
        model, feed = one_node(
            "GroupQueryAttention",
            inputs,
            3,
            num_heads=HEADS,
            kv_num_heads=2,
            do_rotary=1,
            local_window_size=3,
            sliding_window_cache=1,
        )
        for port in model.graph.input[-3], model.graph.input[-1]:
            port.type.tensor_type.shape.dim[-1].dim_param = f"{port.name}_last"
        return model, feed

    model, _ = step([1], 1)
    program, session = tk.compile(model), session_of(model)
    for tokens, length in [
        ([2], 2),
        ([9, 9], 9),
        ([7], 3),
        ([19], 8),
        *(([n, 14 - n], 1) for n in range(1, 8)),
    ]:
        _, feed = step(tokens, length)
        (y, *cache), (wanted, *wanted_cache) = run(program, **feed), session.run(None, feed)
        assert_close(y, wanted)
        for b, count in enumerate(tokens):
            while count > held:
                count -= held - 3 + 1
            assert_close(np.array(cache)[:, b, :, :count], np.array(wanted_cache)[:, b, :, :count])


@pytest.mark.parametrize(
    ("bits", "kind", "dtype"),
    [(8, "PER_TENSOR", "float32"), (8, "PER_CHANNEL", "float16"), (4, "PER_CHANNEL", "float32")],
)
def test_group_query_attention_with_a_quantised_cache(bits, kind, dtype):
    r, inputs = Random(1), group_query_inputs([8], 3, 9, dtype=dtype)
    inputs[3:5] = r.codes(2, 1, 2, 9, SIZE * bits // 8, dtype="int8" if bits == 8 else "uint8")
    scales = r.scales(2, *([1] if kind == "PER_TENSOR" else [1, 2, 1, SIZE])) * (1 if bits == 8 else 8)
    check_group_query(
        [*inputs, *scales],
        tolerance=2e-5 if dtype == "float32" else 3e-3,
        k_quant_type=kind,
        v_quant_type=kind,
        kv_cache_bit_width=bits,
    )


def test_group_query_attention_in_float16():
    inputs = group_query_inputs([9], 4, 5, pairs=8, dtype="float16")
    check(
        "GroupQueryAttention",
        *inputs,
        outputs=3,
        num_heads=HEADS,
        kv_num_heads=2,
        do_rotary=1,
        tolerance=3e-3,
    )


@pytest.mark.parametrize(("held", "fresh"), [(0, None), (8, [4, 2])])
def test_group_query_attention_on_padded_queries(held, fresh):
    """The results for the padding are unspecified."""
    tokens = [5, 3]
    inputs = group_query_inputs(tokens, 5, held, pairs=8) + ([None] * 4 + [np.int32(fresh)] if fresh else [])
    model, feed = one_node("GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=2, do_rotary=1)
    (y, *cache), (wanted, *wanted_cache) = run(model, **feed), session_of(model).run(None, feed)
    for b, (count, valid) in enumerate(zip(tokens, fresh or tokens, strict=True)):
        assert_close(y[b, :valid], wanted[b, :valid])
        assert_close(np.array(cache)[:, b, :, :count], np.array(wanted_cache)[:, b, :, :count])


def test_group_query_attention_normalises_queries_and_keys():
    """ONNX Runtime takes these weights only on a GPU."""
    inputs, weights = group_query_inputs([9], 4, 5), Random(1).reals(2, SIZE)
    model, feed = one_node(
        "GroupQueryAttention", [*inputs, None, None, *weights], 3, num_heads=HEADS, kv_num_heads=2
    )
    actual = run(model, **feed)
    for k in range(2):
        x = inputs[k].reshape(1, 4, -1, SIZE)
        inputs[k] = (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[k]).reshape(1, 4, -1)
    model, feed = one_node("GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=2)
    for ours, theirs in zip(actual, session_of(model).run(None, feed), strict=True):
        assert_close(ours, theirs)


def test_group_query_attention_checks_its_lengths():
    model, feed = one_node(
        "GroupQueryAttention", group_query_inputs([6], 1, 5), 3, num_heads=HEADS, kv_num_heads=2
    )
    program = tk.compile(model)
    with raises(IndexError, "the cache, by seqlens_k"):
        program.run(feed | {"in5": np.int32([6])})
    with raises(IndexError, "past_key, by seqlens_k"):
        program.run(feed | {"in5": np.int32([8]), "in6": np.array(9, "int32")})


def test_a_decoder_takes_its_lengths_from_the_attention_mask():
    source = onnx_text.model(
        """g (float[b, s, 128] x, int64[b, t] mask,
              float[b, 2, p, 16] k, float[b, 2, p, 16] v) => (y, k2, v2) {
            counts = ReduceSum(mask, axes)
            last = Sub(counts, one)
            seqlens = Cast<to = 6>(last)
            shape = Shape(mask)
            length = Gather(shape, one)
            total = Cast<to = 6>(length)
            y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
                x, "", "", k, v, seqlens, total, cos, sin)
        }""",
        axes=[1],
        one=1,
        cos=Random(1).reals(20, 8),
        sin=Random(2).reals(20, 8),
    )
    source.opset_import[1].domain = "com.microsoft"
    program, session = tk.compile(source), session_of(source)
    k = v = np.zeros((2, 2, 0, SIZE), "float32")
    for length in [6, 1, 1]:
        mask = np.ones((2, k.shape[2] + length), "int64")
        feed = {"x": Random(mask.size).reals(2, length, 128), "mask": mask, "k": k, "v": v}
        _, k, v = results = run(program, **feed)
        for actual, wanted in zip(results, session.run(None, feed), strict=True):
            assert_close(actual, wanted)
