// Layer normalisation of a residual sum, or of a sum of embeddings.
#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops::microsoft {
namespace {

Attributes epsilon_of(const Call& call) { return {{"epsilon", call.real("epsilon", 1e-12F)}}; }

Tensors skip_normalization(Call& call, bool simplified) {
  const DType dtype = float_input(call, 0, 1).dtype();
  input_broadcast_to(call, 1, call.input(0).shape());
  const expr::Tensor sum = wide_sum(call, inputs_at(call, {0, 1, simplified ? 3U : 4U}));
  Tensors results;
  if (simplified) {
    results = delegate_all(call, "SimplifiedLayerNormalization", {sum, cast_to(sum.dtype(), call.input(2))},
                           epsilon_of(call));
    // RMS normalisation subtracts no mean, so that output is zero.
    results.insert(results.begin() + 1, filled(results[1].shape(), expr::make_constant(DType::float32, 0)));
  } else {
    results = delegate_all(call, "LayerNormalization", {sum, call.input(2), call.optional_input(3)},
                           epsilon_of(call));
  }
  return {cast_to(dtype, results[0]), results[1], results[2], cast_to(dtype, sum)};
}

enum Input : std::size_t {
  word_ids,
  segment_ids,
  words,
  positions,
  segments,
  gamma,
  beta,
  mask,
  position_ids
};

/// `inputs` are the call's, dequantised where need be.
Tensors embed_and_normalize(Call& call, const Tensors& inputs) {
  const Shape& tokens = input_of_rank(call, word_ids, 2).shape();
  const DType dtype = inputs[words].dtype();
  if (!is_float(dtype)) fail(ErrorKind::type, "{} must be of a floating-point type", call.label(words));
  const Dim width = input_of_rank(call, words, 2).shape()[1];
  const auto look_up = [&](std::size_t table, std::size_t ids) {
    const Dim rows = input_of_rank(call, table, 2).shape()[0];
    input_of_shape(call, table, Shape{rows, width});
    if (!inputs[ids].defined()) {
      call.shape_env.require_le(tokens[1], rows, "the sequence is longer than " + call.label(table));
      return slice_axis(inputs[table], 0, 0, tokens[1]);
    }
    const auto element = [&](const Indices& i) {
      const PrimExpr id =
          read_broadcast(call, input_broadcast_to(call, ids, tokens), tokens, Dims(i).first(2));
      return inputs[table](checked_index(id, rows, "axis 0 of " + call.label(table)), i[2]);
    };
    return expr::compute(joined(tokens, Shape{width}), element, "embedded");
  };
  if (call.has_input(segment_ids) != call.has_input(segments))
    fail(ErrorKind::value, "segment_ids and segment_embedding must be given together");
  const expr::Tensor total =
      wide_sum(call, {look_up(words, word_ids), look_up(positions, position_ids),
                      call.has_input(segments) ? look_up(segments, segment_ids) : expr::Tensor()});
  const auto length = [&](const Indices& i) {
    if (!call.has_input(mask)) return expr::make_constant(DType::int32, 0);
    const Dim k = expr::reduce_axis(tokens[1]);
    return sum(cast(DType::int32, eq(input_of_shape(call, mask, tokens)(i[0], k), 1)), {k});
  };
  return {cast_to(dtype, delegate(call, "LayerNormalization", {total, inputs[gamma], inputs[beta]},
                                  epsilon_of(call))),
          expr::compute({tokens[0]}, length, "lengths"), cast_to(dtype, total)};
}

Tensors quantized_embed_and_normalize(Call& call) {
  Tensors inputs = inputs_at(call, {word_ids, segment_ids, words, positions, segments, gamma, beta, mask});
  inputs.emplace_back();
  // The five scales follow the mask, and the five zero points follow them.
  for (std::size_t i = words; i <= beta; ++i) {
    if (call.has_input(i))
      inputs[i] = delegate(call, "DequantizeLinear", {inputs[i], call.input(i + 6), call.input(i + 11)});
  }
  return embed_and_normalize(call, inputs);
}

}  // namespace

void define_normalizations(Table& table) {
  table.add(row("SkipLayerNormalization",
                "input skip gamma beta? bias? -> output mean? inv_std_var? input_skip_bias_sum?", "epsilon"),
            [](Call& call) { return skip_normalization(call, false); });
  table.add(row("SkipSimplifiedLayerNormalization",
                "input skip gamma bias? -> output mean? inv_std_var? input_skip_bias_sum?", "epsilon"),
            [](Call& call) { return skip_normalization(call, true); });
  table.add(
      row("EmbedLayerNormalization",
          "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
          "position_ids? -> output mask_index? embedding_sum?",
          "epsilon mask_index_type"),
      [](Call& call) {
        return embed_and_normalize(call, inputs_at(call, {word_ids, segment_ids, words, positions, segments,
                                                          gamma, beta, mask, position_ids}));
      });
  table.add(row("QEmbedLayerNormalization",
                "input_ids segment_ids? word_embedding_quant position_embedding_quant segment_embedding? "
                "gamma_quant beta_quant mask? word_embedding_scale position_embedding_scale "
                "segment_embedding_scale? gamma_scale beta_scale word_embedding_zero_point "
                "position_embedding_zero_point segment_embedding_zero_point? gamma_zero_point "
                "beta_zero_point -> layernorm_out mask_index_out?",
                "epsilon mask_index_type"),
            quantized_embed_and_normalize);
}

}  // namespace tensorkiln::ops::microsoft
