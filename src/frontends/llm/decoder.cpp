// This says only what is computed. The compiler finds the integer products, sweeps the keys, skips those that
// the mask hides, and extends the caches in place.
#include "frontends/llm/decoder.h"

#include <cmath>
#include <limits>

#include "tensorkiln/ops.h"

namespace tensorkiln::llm {
namespace {

using Array = te::Tensor;

/// The cosines and sines of each new token's angles: [tokens, 1, pairs].
struct Angles {
  Angles(const Array& positions, const Array& frequencies, double amplitude) {
    const Array angles = reshape(astype(positions, DType::float32), {-1, 1, 1}) * frequencies;
    cosines = cos(angles) * amplitude;
    sines = sin(angles) * amplitude;
  }

  Array cosines, sines;
};

class Transformer {
 public:
  Transformer(const Config& config, Weights& weights, DType cache)
      : c_(config), weights_(weights), cache_(cache) {}

  Decoder build(FunctionRef<void(std::int64_t)> on_layer) && {
    const std::int64_t vocabulary = weights_.rows("token_embd.weight");
    if (c_.may_tie_embeddings && !weights_.has("output.weight"))
      weights_.share("token_embd.weight", "output.weight");
    const Weights::Table embeddings = weights_.table("token_embd.weight", vocabulary, c_.width);
    const Array tokens = te::placeholder({count_}, DType::int64, "tokens");
    const Array frequencies = te::placeholder({c_.rotary.frequencies.size()}, DType::float32, "frequencies");
    decoder_ = {{embeddings.input, tokens, frequencies}, {Array()}};

    const Angles angles(positions_, frequencies, c_.rotary.amplitude),
        window_angles = c_.window_rotary ? fixed_angles(*c_.window_rotary) : angles;
    Array x = take(embeddings.values, tokens, 0);
    if (c_.is_gemma) x = x * std::sqrt(static_cast<double>(c_.width));
    for (std::int64_t i = 0; i < c_.layers; ++i) {
      on_layer(i);
      const std::string layer = "blk." + std::to_string(i) + ".";
      const Array attended = attention(norm(x, layer + "attn_norm"), layer, c_.windows[i],
                                       c_.windows[i] > 0 ? window_angles : angles);
      x = x + (c_.is_gemma ? norm(attended, layer + "post_attention_norm") : attended);
      const Array mixed = gated_mlp(norm(x, layer + "ffn_norm"), layer);
      x = x + (c_.is_gemma ? norm(mixed, layer + "post_ffw_norm") : mixed);
    }
    const Array last =
        te::compute({c_.width}, [&](const te::PrimExpr& j) { return x(count_ - 1, j); }, "last");
    const Array logits = linear(norm(last, "output_norm"), "output", vocabulary);
    decoder_.outputs[0] = c_.logit_cap > 0 ? tanh(logits / c_.logit_cap) * c_.logit_cap : logits;
    return std::move(decoder_);
  }

 private:
  static std::int64_t last_size(const Array& x) { return x.shape().back().as_integer().value(); }

  Angles fixed_angles(const Rotary& rotary) const {
    const Tensor frequencies =
        from_blob(rotary.frequencies.data(), {std::ssize(rotary.frequencies)}, DType::float32);
    return {positions_, te::constant(frequencies, "frequencies"), rotary.amplitude};
  }

  Array linear(const Array& x, const std::string& name, std::int64_t outputs) {
    const Array y = matmul(x, matrix_transpose(weights_.matrix(name + ".weight", outputs, last_size(x))));
    return weights_.has(name + ".bias") ? y + weights_.vector(name + ".bias", outputs) : y;
  }

  /// RMSNorm, along the last axis.
  Array norm(const Array& x, const std::string& name) {
    const Array gain = weights_.vector(name + ".weight", last_size(x));
    return x * reciprocal(sqrt(mean(x * x, -1, true) + c_.epsilon)) *
           (c_.gain_offset != 0 ? gain + c_.gain_offset : gain);
  }

  /// For [tokens, heads, head size]. Scores do not depend on the order of a head's elements, so the first
  /// members of the pairs come out together, and then the second ones.
  Array rotate(const Array& x, const Angles& angles) const {
    const std::int64_t heads = x.shape()[1].as_integer().value(), pairs = last_size(angles.cosines);
    const std::vector<Array> parts = split(x, {2 * pairs}, -1);
    const std::vector<Array> pair =
        c_.pairs_neighbours ? unstack(reshape(parts[0], {-1, heads, pairs, 2}), -1) : split(parts[0], 2, -1);
    return concat({pair[0] * angles.cosines - pair[1] * angles.sines,
                   pair[1] * angles.cosines + pair[0] * angles.sines, parts[1]},
                  -1);
  }

  /// The cache of all the tokens so far, as [heads, tokens, head size].
  Array remember(const Array& x, const std::string& name) {
    const Array earlier = te::placeholder({c_.kv_heads, past_, c_.head_size}, cache_, name);
    decoder_.inputs.push_back(earlier);
    decoder_.outputs.push_back(concat({earlier, astype(swapaxes(x, 0, 1), cache_)}, 1));
    return astype(decoder_.outputs.back(), DType::float32);
  }

  Array attention(const Array& x, const std::string& layer, std::int64_t window, const Angles& angles) {
    const std::int64_t size = c_.head_size, queries = c_.heads * size, keys = c_.kv_heads * size;
    for (const std::string kind : {".weight", ".bias"})
      weights_.split(layer + "attn_qkv" + kind, {{layer + "attn_q" + kind, queries},
                                                 {layer + "attn_k" + kind, keys},
                                                 {layer + "attn_v" + kind, keys}});
    Array q = reshape(linear(x, layer + "attn_q", queries), {-1, c_.heads, size});
    Array k = reshape(linear(x, layer + "attn_k", keys), {-1, c_.kv_heads, size});
    Array v = reshape(linear(x, layer + "attn_v", keys), {-1, c_.kv_heads, size});
    if (c_.normalises_heads) {
      q = norm(q, layer + "attn_q_norm");
      k = norm(k, layer + "attn_k_norm");
    }
    q = reshape(rotate(q, angles), {-1, c_.kv_heads, c_.heads / c_.kv_heads, size});
    k = remember(rotate(k, angles), layer + "keys");
    v = remember(v, layer + "values");

    const Array age = expand_dims(positions_, 1) - arange(past_ + count_, {.dtype = DType::int64});
    const Array is_visible = window > 0 ? (age >= 0) & (age < window) : age >= 0;
    const Array scores = einsum("qhgd,hkd->hgqk", q, k) * c_.attention_scale;
    const Array weights = softmax(where(is_visible, scores, -std::numeric_limits<double>::infinity()));
    return linear(reshape(einsum("hgqk,hkd->qhgd", weights, v), {-1, queries}), layer + "attn_output",
                  c_.width);
  }

  Array gated_mlp(const Array& x, const std::string& layer) {
    const bool is_fused = !weights_.has(layer + "ffn_gate.weight");
    const std::int64_t inner = weights_.rows(layer + "ffn_up.weight") / (is_fused ? 2 : 1);
    if (is_fused)
      weights_.split(layer + "ffn_up.weight",
                     {{layer + "ffn_gate.weight", inner}, {layer + "ffn_up.weight", inner}});
    const Array gate = linear(x, layer + "ffn_gate", inner), up = linear(x, layer + "ffn_up", inner);
    return linear((c_.is_gemma ? gelu(gate, "tanh") : silu(gate)) * up, layer + "ffn_down", c_.width);
  }

  const Config& c_;
  Weights& weights_;
  DType cache_;
  te::PrimExpr past_ = te::var("past"), count_ = te::var("count");
  Array positions_ = arange(past_, past_ + count_, 1, {.dtype = DType::int64});
  Decoder decoder_;
};

}  // namespace

Decoder make_decoder(const Config& config, Weights& weights, DType cache,
                     FunctionRef<void(std::int64_t)> on_layer) {
  return Transformer(config, weights, cache).build(on_layer);
}

}  // namespace tensorkiln::llm
