"""Recipes for products, windows, normalisations and signals."""

import math

import numpy as np

from onnx_recipes.choices import Data, recipe

# Products


@recipe("MatMul")
def _(r):
    batch, (m, k, n) = r.shape(0, 2, empty=False), r.shape(3, 3)
    return [
        Data(r.pick((k,), (*r.narrowed(batch), m, k))),
        Data(r.pick((k,), (*r.narrowed(batch), k, n))),
    ], {}


@recipe("Gemm")
def _(r):
    (m, k, n), a, b = r.shape(3, 3, empty=False), r.flag(), r.flag()
    c = Data(r.narrowed((m, n)) if r.version > 6 else (m, n))
    inputs = [
        Data((k, m) if a else (m, k)),
        Data((n, k) if b else (k, n)),
        r.maybe(c) if r.version >= 11 else c,
    ]
    return inputs, {"transA": a, "transB": b, "alpha": r.maybe(2.0), "beta": r.maybe(3.0)}


@recipe("Einsum")
def _(r):
    equation = r.pick("ij,jk", "ij->ji", "ii->i", "bij,bjk->bik", "i,j->ij", "ijk->j", "ij,ij->")
    sizes = dict(zip("bijk", r.sizes(4, 1, 3), strict=True))
    terms = equation.split("->")[0].split(",")
    return [Data(tuple(sizes[letter] for letter in term), 0, 2) for term in terms], {"equation": equation}


recipe("Det")(lambda r: ([Data((*r.shape(0, 2, empty=False), *[r.randint(1, 4)] * 2), -1, 1)], {}))


@recipe("Attention")
def _(r):
    n, heads = r.each(2, 1, 3)
    (length, past, width), keys = r.sizes(3, 1, 3), 3 * r.scale
    q, new, old = (
        Data((n, 2 * heads, length, width)),
        Data((n, heads, keys, width)),
        Data((n, heads, past, width)),
    )
    cache = r.pick([], [old, old])
    mask = r.maybe(Data((length, keys + past * bool(cache))))
    named = {"is_causal": r.flag(), "scale": r.maybe(0.25), "outputs": 3 if cache else 1}
    return [q, new, new, mask, *cache], named


@recipe("RotaryEmbedding")
def _(r):
    n, heads, length, half = r.sizes(4, 1, 3)
    table = Data((5, half), -1, 1)
    return [Data((n, heads, length, 2 * half)), table, table, r.array((n, length), 0, 4)], {
        "interleaved": r.flag()
    }


@recipe("LinearAttention")
def _(r):
    n, length, heads, keys, values = r.sizes(5, 1, 3)
    rule = r.pick("linear", "gated", "delta", "gated_delta")
    inputs = [Data((n, length, width), -1, 1) for width in (2 * heads * keys, heads * keys, heads * values)]
    inputs.append(r.maybe(Data((n, heads, keys, values))))
    inputs.append(Data((n, length, r.pick(heads, heads * keys)), -1, 0) if "gated" in rule else None)
    inputs.append(Data((n, length, r.pick(1, heads)), 0, 1) if "delta" in rule else None)
    return inputs, {"update_rule": rule, "q_num_heads": 2 * heads, "kv_num_heads": heads}


@recipe("GRU LSTM RNN")
def _(r):
    (length, n, width, hidden), directions = r.sizes(4, 1, 4), r.randint(1, 2)
    rows = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[r.operator]
    # Large weights would make a wide layer chaotic.
    weights = [r.array((directions, rows, k), -4, 4) / (4 * r.scale) for k in (width, hidden)]
    inputs = [Data((length, n, width), -1, 1), *weights]
    named = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else r.maybe("reverse")}
    named |= {"B": r.maybe(Data((directions, 2 * rows), -1, 1)), "linear_before_reset": r.flag()}
    return inputs, {**named, "initial_h": r.maybe(Data((directions, n, hidden), -1, 1))}


# Windows and images


def window(r, rank):
    kernel = r.each(rank, 2, 3)
    return {"kernel_shape": kernel, "strides": r.each(rank, 1, 2), "pads": r.each(2 * rank, 0, 1)}


@recipe("AveragePool LpPool MaxPool")
def _(r):
    rank = r.randint(1, 3)
    named = {"ceil_mode": r.flag(), "count_include_pad": r.flag(), "dilations": r.each(rank, 1, 2)}
    if (
        r.version < 7
    ):  # ONNX Runtime starts at 7, and the reference counts the padding that version 1 excludes.
        named["pads"] = None
    return [Data((r.randint(1, 2), *r.sizes(1, 1, 2), *r.sizes(rank, 5, 7)))], {
        **window(r, rank),
        **named,
        "p": r.maybe(1),
    }


recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")(lambda r: ([Data(r.shape(3, empty=False))], {}))


@recipe("MaxUnpool")
def _(r):
    shape = (*r.each(2, 1, 2), *r.sizes(2, 1, 3))
    places = np.reshape(r.sample(range(4 * math.prod(shape)), math.prod(shape)), shape)
    return [Data(shape), places], {"kernel_shape": [2, 2], "strides": [2, 2]}


@recipe("Conv ConvTranspose")
def _(r):
    rank, group, channels = r.randint(1, 3), r.randint(1, 2), r.randint(1, 3) * r.scale
    named = {**window(r, rank), "group": group, "dilations": r.each(rank, 1, 2)}
    x = Data((r.randint(1, 2), group * channels, *r.sizes(rank, 5, 6)), -1, 1)
    w = Data((group * channels, channels, *named["kernel_shape"]), -1, 1)
    return [x, w, r.maybe(Data((group * channels,)))], named


@recipe("DeformConv")
def _(r):
    (n, group, offset_group), image = r.each(3, 1, 2), r.sizes(2, 4, 6)
    named = {**window(r, 2), "group": group, "offset_group": offset_group}
    kernel, strides, pads = named["kernel_shape"], named["strides"], named["pads"]
    places = [(image[k] + pads[k] + pads[k + 2] - kernel[k]) // strides[k] + 1 for k in range(2)]
    taps = offset_group * math.prod(kernel)
    inputs = [Data((n, 2 * group, *image), -1, 1), Data((2, 2, *kernel), -1, 1), Data((n, 2 * taps, *places))]
    return [*inputs, r.maybe(Data((2,))), r.maybe(Data((n, taps, *places), 0, 1))], named


@recipe("CausalConvWithState")
def _(r):
    n, channels, length, taps = *r.sizes(3, 1, 4), r.randint(1, 4)
    inputs = [Data((n, channels, length)), Data((channels, 1, taps)), r.maybe(Data((channels,)))]
    return [*inputs, r.maybe(Data((n, channels, taps - 1)))], {"activation": r.maybe("silu")}


@recipe("Col2Im")
def _(r):
    image, block = r.sizes(2, 3, 5), r.each(2, 1, 3)
    places = math.prod(size - taps + 1 for size, taps in zip(image, block, strict=True))
    return [Data((2, 2 * math.prod(block), places), 0, 2)], {"image_shape": image, "block_shape": block}


@recipe("Resize Upsample")
def _(r):
    scales = [1.0, 1.0, r.pick(1.0, 2.0, 3.0), r.pick(1.5, 2.0)]
    named = {"mode": r.maybe("linear") if r.is_float and r.version > 6 else None, "scales": scales}
    if r.version == 11 or r.version == 12:
        named["roi"] = []
    return [Data((*r.each(2, 1, 2), 3 * r.scale, 4 * r.scale))], {
        **named,
        "height_scale": scales[2],
        "width_scale": scales[3],
    }


@recipe("GridSample")
def _(r):
    modes = ("bilinear", "bicubic") if r.version < 20 else ("linear", "cubic")
    named = {"mode": r.pick("nearest", *modes) if r.is_float else "nearest", "align_corners": r.flag()}
    inputs = [Data((2, 2, *r.sizes(2, 2, 5))), Data((2, *r.sizes(2, 1, 4), 2), -1.5, 1.5)]
    return inputs, {**named, "padding_mode": r.pick(None, "border", "reflection")}


recipe("AffineGrid")(
    lambda r: ([Data((2, 2, 3))], {"size": [2, *r.sizes(3, 2, 5)], "align_corners": r.flag()})
)


def boxes(r, count):
    corners = r.array((count, 2), -2, 7)
    return np.concatenate([corners, corners + r.array((count, 2), 0, 6)], 1)


@recipe("RoiAlign")
def _(r):
    named = {
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": r.maybe(2),
        "spatial_scale": r.maybe(0.5),
    }
    count = 3 * r.scale
    return [
        Data((2, 2 * r.scale, 7, 8)),
        boxes(r, count) + np.array([0, 0, 1, 1]),
        r.array((count,), 0, 1),
    ], named


@recipe("MaxRoiPool")
def _(r):
    rois = np.concatenate([r.array((5 * r.scale, 1), 0, 1), boxes(r, 5 * r.scale)], 1)
    return [Data((2, 2 * r.scale, 7, 8)), rois], {
        "pooled_shape": r.each(2, 1, 3),
        "spatial_scale": r.pick(None, 0.5, 2.0),
    }


@recipe("NonMaxSuppression")
def _(r):
    n, classes, count = r.randint(1, 2), r.randint(1, 3), r.randint(1, 30) * r.scale
    named = {"max_output_boxes_per_class": [r.pick(0, 3, 2**63 - 1)], "iou_threshold": r.maybe([0.25])}
    inputs = [boxes(r, n * count).reshape(n, count, 4), Data((n, classes, count))]
    return inputs, {**named, "score_threshold": r.maybe([0.5]), "center_point_box": r.flag()}


# Normalisation


@recipe("BatchNormalization GroupNormalization InstanceNormalization LRN MeanVarianceNormalization")
def _(r):
    shape = (2, 4, *r.sizes(2, 2, 4))
    named = {
        "epsilon": r.maybe(0.25),
        "is_test": 1,
        "num_groups": 4 if r.version < 21 else 2,
        "size": r.pick(1, 3),
    }
    return [Data(shape), *[Data((4,), 1, 2)] * 4], {**named, "outputs": 1}


@recipe("LayerNormalization RMSNormalization")
def _(r):
    shape = r.shape(1, empty=False)
    axis = r.axis(len(shape))
    return [Data(shape), Data(shape[axis:]), r.maybe(Data(shape[axis:]))], {"axis": axis, "epsilon": 0.25}


# Signals

recipe("BlackmanWindow HammingWindow HannWindow")(
    lambda r: ([], {"size": r.randint(2, 20) * r.scale, "periodic": r.flag()})
)


@recipe("DFT")
def _(r):
    inverse, onesided = r.flag(), r.flag()
    shape = (*r.sizes(r.randint(2, 3), 2, 13), (2 if inverse else 1) if onesided else r.randint(1, 2))
    named = {"axis": r.maybe(r.randint(0, len(shape) - 2)), "dft_length": r.maybe(r.randint(1, 24) * r.scale)}
    return [Data(shape, -1, 1)], {**named, "inverse": inverse, "onesided": onesided}


@recipe("STFT")
def _(r):
    length = r.randint(2, 17)
    named = {"frame_step": r.randint(1, 9), "window": r.maybe(Data((length,), 0, 1)), "frame_length": length}
    return [Data((2, 40 * r.scale, 1), -1, 1)], {**named, "onesided": r.flag()}


@recipe("MelWeightMatrix")
def _(r):
    named = {"num_mel_bins": r.randint(1, 40), "dft_length": r.pick(16, 255, 400), "sample_rate": 16000}
    return [], {**named, "lower_edge_hertz": r.pick(0.0, 64.0), "upper_edge_hertz": r.pick(4096.0, 7680.0)}


@recipe("TfIdfVectorizer")
def _(r):
    named = {
        "pool_int64s": [0, 2, 1, 2, 2, 0, 0, 1, 2],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [0, 1, 2, 3, 4],
    }
    named |= {
        "min_gram_length": r.randint(1, 2),
        "max_gram_length": r.randint(2, 3),
        "weights": [0.5, 1, 2, 3, 4],
    }
    named |= {"max_skip_count": r.randint(0, 3), "mode": r.pick("TF", "IDF", "TFIDF")}
    return [r.array(r.pick((9 * r.scale,), (3 * r.scale, 12 * r.scale)), 0, 2)], named
