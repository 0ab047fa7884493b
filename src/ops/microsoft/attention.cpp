// Attention with padding masks, and rotary position embeddings.
#include <cfloat>

#include "ops/contraction.h"
#include "ops/heads.h"
#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops::microsoft {
namespace {

/// Whether a query may see a key. The mask has a flag for each key or for each pair; or it has the number of
/// keys in each sample, and then perhaps the first key of each.
PrimExpr is_unmasked(Call& call, std::size_t input, const Shape& scores, const Indices& i) {
  const expr::Tensor& mask = integer_input(call, input, 1);
  if (mask.rank() > 3) fail(ErrorKind::unsupported, "{} has more than 3 axes", call.label(input));
  if (mask.rank() > 1) {
    const auto pick = [&](const Shape& all) {
      return mask.rank() == 2 ? Shape{all[0], all[3]} : Shape{all[0], all[2], all[3]};
    };
    return gt(read_broadcast(call, input_broadcast_to(call, input, pick(scores)), pick(scores), pick(i)), 0);
  }
  const Dim &batch = scores[0], &length = mask.shape()[0];
  call.sizes.require(
      max(max(is_equal(length, batch), is_equal(length, 2 * batch)), is_equal(length, 3 * batch + 2)),
      call.label(input) + " must have one or two numbers for each sample");
  const auto start = [&] { return cast(DType::int64, mask(batch + i[0])); };
  return in_range(i[3], only_where(expr::eq(length, 2 * batch), start, 0), cast(DType::int64, mask(i[0])));
}

/// Attention by heads, where the first `past` keys are older than every query.
std::pair<expr::Tensor, expr::Tensor> attend_masked(Call& call, Tensors qkv, const Dim& past,
                                                    std::size_t mask, const expr::Tensor& bias) {
  const Shape scores = with(qkv[0].shape(), 3, qkv[1].shape()[2]);
  const bool causal = call.flag("unidirectional"), masked = call.has_input(mask);
  const auto element = [&](const Indices& i) {
    // A masked key is only made unlikely, so a row that has no other still has weights.
    PrimExpr penalty = expr::make_constant(DType::float32, 0);
    if (masked)
      penalty = select(is_unmasked(call, mask, scores, i), penalty, call.real("mask_filter_value", -10000));
    // One query alone sees every key, even of another sequence.
    return causal ? select(expr::le(i[3], past + i[2]) | expr::eq(scores[2], 1), penalty, -FLT_MAX) : penalty;
  };
  const bool by_query = causal || (masked && call.input(mask).rank() == 3);
  const Shape shape = {masked ? scores[0] : 1, 1, by_query ? scores[2] : 1, scores[3]};
  if (causal || masked) {
    qkv.push_back(wide_sum(call, {expr::compute(shape, element, "mask"), bias}));
  } else if (bias.defined()) {
    qkv.push_back(bias);
  }
  return attend(call, qkv);
}

/// Self-attention on the projected [batch, length, Q K V]. The cache is [2, batch, heads, length, head size].
Tensors self_attention(Call& call, const expr::Tensor& projected, std::size_t mask, std::size_t cache,
                       const expr::Tensor& bias) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    fail(ErrorKind::unsupported, "do_rotary and past_present_share_buffer are not supported");
  const std::vector<std::int64_t> given = call.integers("qkv_hidden_sizes");
  Shape sizes(given.begin(), given.end());
  if (sizes.empty())
    sizes.assign(3,
                 divide_evenly(call, projected.shape()[2], 3, "the weights do not divide into Q, K and V"));
  if (sizes.size() != 3) fail(ErrorKind::value, "qkv_hidden_sizes must have 3 sizes");
  call.sizes.require_equal(sizes[0] + sizes[1] + sizes[2], projected.shape()[2],
                           "the weights are not as wide as qkv_hidden_sizes");
  Tensors qkv;
  Dim start = 0;
  for (const Dim& size : sizes) {
    const expr::Tensor part =
        slice_axis(projected, 2, start, as_size(call, size, "qkv_hidden_sizes has a negative size"));
    qkv.push_back(split_heads(call, part, positive_attribute(call, "num_heads")));
    start = start + size;
  }
  Dim past = 0;
  if (call.has_input(cache)) {
    past = input_of_rank(call, cache, 5).shape()[3];
    const Shape half = with(qkv[1].shape(), 2, past);
    const expr::Tensor both = cast_to(projected.dtype(), input_of_shape(call, cache, joined(Shape{2}, half)));
    for (int k = 0; k < 2; ++k)
      qkv[k + 1] = concat(call, {reshape(call, slice_axis(both, 0, k, 1), half), qkv[k + 1]}, 2);
  }
  Tensors results = {attend_masked(call, qkv, past, mask, bias).first};
  if (call.wants_output(1)) results.push_back(stack(call, {qkv[1], qkv[2]}, 0));
  return results;
}

Tensors attention(Call& call) {
  const DType dtype = shared_dtype(call, 0, 3);
  float_input(call, 0);
  const expr::Tensor product = matmul(call, input_of_rank(call, 0, 3), input_of_rank(call, 1, 2));
  if (call.has_input(2)) input_of_rank(call, 2, 1);
  return self_attention(call, cast_to(dtype, wide_sum(call, {product, call.optional_input(2)})), 3, 4,
                        call.optional_input(5));
}

Tensors quantized_attention(Call& call) {
  const expr::Tensor product = scaled_product(call, input_of_rank(call, 0, 3), input_of_rank(call, 1, 2),
                                              inputs_at(call, {3, 4, 6, 7}));
  return self_attention(
      call, cast_to(float_input(call, 2).dtype(), wide_sum(call, {product, input_of_rank(call, 2, 1)})), 5, 8,
      {});
}

/// The members of [batch, length, heads, count, head size], each with its heads side by side.
Tensors unpacked(Call& call, std::size_t input, int count) {
  const Shape& s = input_of_rank(call, input, 5).shape();
  const expr::Tensor& packed = input_of_shape(call, input, with(s, 3, count));
  Tensors members;
  for (int k = 0; k < count; ++k)
    members.push_back(reshape(call, slice_axis(packed, 3, k, 1), {s[0], s[1], s[2] * s[4]}));
  return members;
}

Tensors multi_head_attention(Call& call) {
  enum : std::size_t {
    query,
    key,
    value,
    bias,
    mask,
    attention_bias,
    past_key,
    past_value,
    past_length,
    indirection
  };
  if (call.has_input(past_length) || call.has_input(indirection))
    fail(ErrorKind::unsupported, "past_sequence_length and cache_indirection are not supported");
  if (call.has_input(past_key) != call.has_input(past_value))
    fail(ErrorKind::value, "past_key and past_value must be given together");
  const DType dtype = shared_dtype(call, query, mask);
  Tensors qkv = !call.has_input(key)     ? unpacked(call, query, 3)
                : !call.has_input(value) ? unpacked(call, key, 2)
                                         : inputs_at(call, {key, value});
  if (qkv.size() == 2) qkv.insert(qkv.begin(), input_of_rank(call, query, 3));

  Dim start = 0;
  for (expr::Tensor& x : qkv) {
    // Keys and values that are by heads already come from a cache, and have had their bias.
    if (x.rank() == 4) continue;
    if (call.has_input(bias) && x.rank() == 3) {
      const Dim width = x.shape()[2];
      call.sizes.require_le(start + width, input_of_rank(call, bias, 1).shape()[0], "bias is too short");
      x = cast_to(dtype, wide_sum(call, {x, slice_axis(call.input(bias), 0, start, width)}));
      start = start + width;
    }
    x = split_heads(call, x, positive_attribute(call, "num_heads"));
  }
  for (std::size_t k = 0; k < 2 && call.has_input(past_key); ++k)
    qkv[k + 1] = delegate(call, "Concat", {input_of_rank(call, past_key + k, 4), qkv[k + 1]}, {{"axis", 2}});
  const Dim past = call.has_input(past_key) ? call.input(past_key).shape()[2] : 0;
  const auto [y, logits] = attend_masked(call, qkv, past, mask, call.optional_input(attention_bias));
  return {y, qkv[1], qkv[2], logits};
}

expr::Tensor rotary_embedding(Call& call) {
  if (call.flag("is_packed_batching") || call.real("scale", 1) != 1)
    fail(ErrorKind::unsupported, "is_packed_batching and a scale are not supported");
  const expr::Tensor& given = float_input(call, 0, 3);
  const auto heads = [&]() -> Dim {
    if (call.integer("num_heads", 0) != 0) return positive_attribute(call, "num_heads");
    return divide_evenly(call, given.shape()[2], input_of_rank(call, 2, 2).shape()[1] * 2,
                         "the hidden size does not divide into heads");
  };
  const expr::Tensor x = given.rank() == 4 ? given : split_heads(call, given, heads());
  expr::Tensor positions = integer_input(call, 1);
  if (positions.rank() < 2) {
    const auto counted = [&](const Indices& i) { return cast(DType::int64, call.scalar(1)) + i[1]; };
    positions = expr::compute({1, x.shape()[2]}, counted, "positions");
  }
  const expr::Tensor y =
      delegate(call, "RotaryEmbedding", {x, call.input(2), call.input(3), positions}, call.attributes());
  return given.rank() == 4 ? y : join_heads(call, y);
}

}  // namespace

std::pair<expr::Tensor, expr::Tensor> attend(Call& call, const Tensors& inputs) {
  Attributes attributes = {{"softcap", call.real("softcap", 0)}, {"qk_matmul_output_mode", 2}};
  if (call.real("scale", 0) != 0) attributes.emplace("scale", call.real("scale"));
  const Tensors results = delegate_all(call, "Attention", inputs, attributes);
  return {join_heads(call, results[0]), results[3]};
}

void define_attention(Table& table) {
  constexpr std::string_view limits = "No do_rotary or past_present_share_buffer";
  table.add(
      row("Attention",
          "input weights bias? mask_index? past? attention_bias? past_sequence_length? -> output present?",
          "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
          "rotary_embedding_dim scale unidirectional",
          limits),
      attention);
  table.add(
      row("QAttention",
          "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? past? "
          "-> output present?",
          "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional", limits),
      quantized_attention);
  table.add(
      row("MultiHeadAttention",
          "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
          "past_sequence_length? cache_indirection? -> output present_key? present_value? qk?",
          "mask_filter_value num_heads scale unidirectional", "No past_sequence_length or cache_indirection"),
      multi_head_attention);
  table.add(row("RotaryEmbedding", "input position_ids cos_cache sin_cache -> output",
                "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
                "No is_packed_batching or scale"),
            rotary_embedding);
}

}  // namespace tensorkiln::ops::microsoft
