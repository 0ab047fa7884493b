// A decoder-only transformer, as array functions.
#pragma once

#include "frontends/llm/checkpoint.h"
#include "frontends/llm/weights.h"

namespace tensorkiln::llm {

struct Decoder {
  /// The embeddings, the new tokens, the rotary frequencies, and then the keys and the values of each layer's
  /// earlier tokens, as [heads, tokens, head size].
  te::Tensors inputs;
  /// The logits after the last token, and then those keys and values with the new tokens' appended.
  te::Tensors outputs;
};

/// `on_layer` is told the number of each layer before it is built.
Decoder make_decoder(const Config& config, Weights& weights, DType cache,
                     FunctionRef<void(std::int64_t)> on_layer);

}  // namespace tensorkiln::llm
