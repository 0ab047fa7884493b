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
  call.shape_env.require(
      max(max(is_equal(length, batch), is_equal(length, 2 * batch)), is_equal(length, 3 * batch + 2)),
      call.label(input) + " must have one or two numbers for each sample");
  const auto start = [&] { return cast(DType::int64, mask(batch + i[0])); };
  return in_range(i[3], only_where(expr::eq(length, 2 * batch), start, 0), cast(DType::int64, mask(i[0])));
}

/// Attention by heads, where the first `past` keys are older than every query.
Attended attend_masked(Call& call, Tensors qkv, const Dim& past, std::size_t mask, const expr::Tensor& bias) {
  const Shape scores = with(qkv[0].shape(), 3, qkv[1].shape()[2]);
  const bool causal = call.flag("unidirectional"), masked = call.has_input(mask);
  const auto element = [&](const Indices& i) {
    // The mask adds a finite penalty, so a fully masked row still has weights.
    PrimExpr penalty = expr::make_constant(DType::float32, 0);
    if (masked)
      penalty = select(is_unmasked(call, mask, scores, i), penalty, call.real("mask_filter_value", -10000));
    if (!causal) return penalty;
    // As in ONNX Runtime, the last query sees every key, even of a longer sequence.
    const PrimExpr is_last =
        truth(!call.shape_env.known_equal(past + scores[2], scores[3])) & expr::eq(i[2], scores[2] - 1);
    return select(expr::le(i[3], past + i[2]) | is_last, penalty, -FLT_MAX);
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

/// Writes `fresh` after the first `used` tokens of a preallocated cache, [batch, heads, capacity, head size].
expr::Tensor written_into(Call& call, const expr::Tensor& cache, const Dim& used, const expr::Tensor& fresh) {
  const Dim end = used + fresh.shape()[2];
  call.shape_env.require_le(end, cache.shape()[2],
                            "the cache has no room for the new tokens after past_sequence_length");
  for (const int axis : {0, 1, 3})
    call.shape_env.require_equal(cache.shape()[axis], fresh.shape()[axis],
                                 "the cache and the new tokens differ in shape");
  const auto element = [&](const Indices& i) {
    return only_where(
        expr::in_range(i[2], used, end), [&] { return fresh(with(i, 2, i[2] - used)); }, cache(i));
  };
  return expr::compute(cache.shape(), element, "present");
}

Dim past_length_from(Call& call, std::size_t input) {
  return as_size(call, call.value(input), "past_sequence_length is negative");
}

/// Self-attention on the projected [batch, length, Q K V]. The cache is [2, batch, heads, length, head size].
/// If `used` is given, the cache is preallocated, and only that many of its tokens are valid.
Tensors self_attention(Call& call, const expr::Tensor& projected, std::size_t mask, std::size_t cache,
                       const expr::Tensor& bias, const std::optional<Dim>& used) {
  const std::vector<std::int64_t> given = call.integers("qkv_hidden_sizes");
  Shape sizes(given.begin(), given.end());
  if (sizes.empty())
    sizes.assign(3,
                 divide_evenly(call, projected.shape()[2], 3, "the weights do not divide into Q, K and V"));
  if (sizes.size() != 3) fail(ErrorKind::value, "qkv_hidden_sizes must have 3 sizes");
  call.shape_env.require_equal(sizes[0] + sizes[1] + sizes[2], projected.shape()[2],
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
  Tensors present = {qkv[1], qkv[2]};
  if (call.has_input(cache)) {
    const Shape half = with(qkv[1].shape(), 2, input_of_rank(call, cache, 5).shape()[3]);
    const expr::Tensor both = cast_to(projected.dtype(), input_of_shape(call, cache, joined(Shape{2}, half)));
    past = used.value_or(half[2]);
    for (int k = 0; k < 2; ++k) {
      const expr::Tensor old = reshape(call, slice_axis(both, 0, k, 1), half), fresh = qkv[k + 1];
      present[k] = used ? written_into(call, old, past, fresh) : concat(call, {old, fresh}, 2);
      qkv[k + 1] = used ? slice_axis(present[k], 2, 0, past + fresh.shape()[2]) : present[k];
    }
  }
  Tensors results = {attend_masked(call, qkv, past, mask, bias).output};
  if (call.wants_output(1)) results.push_back(stack(call, present, 0));
  return results;
}

Tensors attention(Call& call) {
  if (call.flag("do_rotary")) fail(ErrorKind::unsupported, "do_rotary is not supported");
  std::optional<Dim> used;
  if (call.flag("past_present_share_buffer") && call.has_input(4)) used = past_length_from(call, 6);
  const DType dtype = shared_dtype(call, 0, 3);
  float_input(call, 0);
  const expr::Tensor product = matmul(call, input_of_rank(call, 0, 3), input_of_rank(call, 1, 2));
  if (call.has_input(2)) input_of_rank(call, 2, 1);
  return self_attention(call, cast_to(dtype, wide_sum(call, {product, call.optional_input(2)})), 3, 4,
                        call.optional_input(5), used);
}

/// In ONNX Runtime, do_rotary has no effect on this one.
Tensors quantized_attention(Call& call) {
  if (call.flag("past_present_share_buffer") && call.has_input(8))
    fail(ErrorKind::value,
         "past_present_share_buffer needs a past_sequence_length, which it has no input for");
  const expr::Tensor product = scaled_product(call, input_of_rank(call, 0, 3), input_of_rank(call, 1, 2),
                                              inputs_at(call, {3, 4, 6, 7}));
  return self_attention(
      call, cast_to(float_input(call, 2).dtype(), wide_sum(call, {product, input_of_rank(call, 2, 1)})), 5, 8,
      {}, std::nullopt);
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

/// In a beam search the cache stays in place, and `input` says from which beam of its sample a row takes each
/// of the `past` tokens: [samples, beams, cache's length]. Only a step of one query follows it.
expr::Tensor follow_beams(Call& call, const expr::Tensor& cache, std::size_t input, const Dim& past,
                          const Dim& queries) {
  const expr::Tensor& sources = integer_input(call, input);
  const Shape& s = input_of_rank(call, input, 3).shape();
  call.shape_env.require_equal(s[0] * s[1], cache.shape()[0],
                               "cache_indirection does not have a beam for each row");
  call.shape_env.require_le(past, s[2], "cache_indirection is shorter than past_sequence_length");
  const auto row = [&](const Indices& i) {
    const auto source = [&] {
      const Dim sample = floordiv(i[0], s[1]);
      return sample * s[1] +
             checked_index(sources(sample, mod(i[0], s[1]), i[1]), s[1], "the beams, by cache_indirection");
    };
    return only_where(expr::lt(i[1], past) & expr::eq(queries, 1), source, i[0]);
  };
  const expr::Tensor rows = expr::compute({cache.shape()[0], cache.shape()[2]}, row, "rows");
  return expr::compute(
      cache.shape(), [&](const Indices& i) { return cache(with_index(i, 0, rows(i[0], i[2]))); }, "beams");
}

/// The positions of the inputs that follow an operator's query, key and value.
struct MultiHeadInputs {
  std::size_t bias, mask, attention_bias, past_key, past_length, indirection;
};

Tensors multi_head_attention(Call& call, const MultiHeadInputs& ports) {
  constexpr std::size_t query = 0, key = 1, value = 2;
  const std::size_t past_key = ports.past_key, past_value = past_key + 1;
  if (call.has_input(past_key) != call.has_input(past_value))
    fail(ErrorKind::value, "past_key and past_value must be given together");
  const DType dtype = shared_dtype(call, query, value + 1);
  Tensors qkv = !call.has_input(key)     ? unpacked(call, query, 3)
                : !call.has_input(value) ? unpacked(call, key, 2)
                                         : inputs_at(call, {key, value});
  if (qkv.size() == 2) qkv.insert(qkv.begin(), input_of_rank(call, query, 3));

  Dim start = 0;
  for (expr::Tensor& x : qkv) {
    // Keys and values that are by heads already come from a cache, and have had their bias.
    if (x.rank() == 4) continue;
    if (call.has_input(ports.bias) && x.rank() == 3) {
      const Dim width = x.shape()[2];
      call.shape_env.require_le(start + width, input_of_rank(call, ports.bias, 1).shape()[0],
                                "bias is too short");
      x = cast_to(dtype, wide_sum(call, {x, slice_axis(call.input(ports.bias), 0, start, width)}));
      start = start + width;
    }
    x = split_heads(call, x, positive_attribute(call, "num_heads"));
  }
  // With a past length, the cache has spare capacity. Without a cache, the length and the beams are ignored.
  const bool cached = call.has_input(past_key),
             has_spare_capacity = cached && call.has_input(ports.past_length);
  const Dim past = has_spare_capacity ? past_length_from(call, ports.past_length)
                   : cached           ? input_of_rank(call, past_key, 4).shape()[2]
                                      : 0;
  Tensors present = {qkv[1], qkv[2]};
  for (std::size_t k = 0; k < 2 && cached; ++k) {
    const expr::Tensor old = input_of_rank(call, past_key + k, 4), fresh = qkv[k + 1];
    if (old.dtype() != dtype)
      fail(ErrorKind::type, "{} must have the dtype of query", call.label(past_key + k));
    if (!has_spare_capacity) {
      qkv[k + 1] = present[k] = delegate(call, "Concat", {old, fresh}, {{"axis", 2}});
      continue;
    }
    present[k] = written_into(call, old, past, fresh);
    qkv[k + 1] = slice_axis(present[k], 2, 0, past + fresh.shape()[2]);
    if (call.has_input(ports.indirection))
      qkv[k + 1] = follow_beams(call, qkv[k + 1], ports.indirection, past, qkv[0].shape()[2]);
  }
  const auto [y, logits] =
      attend_masked(call, qkv, past, ports.mask, call.optional_input(ports.attention_bias));
  return {y, present[0], present[1], logits};
}

/// One step of a decoder. `beam_width` says nothing that the shape of `cache_indirection` does not.
Tensors decoder_masked_attention(Call& call) {
  constexpr MultiHeadInputs ports{
      .bias = 10, .mask = 3, .attention_bias = 4, .past_key = 5, .past_length = 7, .indirection = 9};
  if (call.has_input(ports.past_key) &&
      !(call.flag("past_present_share_buffer") && call.has_input(ports.past_length)))
    fail(ErrorKind::value, "past_key needs past_present_share_buffer and a past_sequence_length");
  call.shape_env.require_equal(input_of_rank(call, 0, 3).shape()[1], 1,
                               "there must be one query for each sample");
  if (!call.has_input(1) || !call.has_input(2))
    fail(ErrorKind::unsupported, "a packed query is not supported");
  return multi_head_attention(call, ports);
}

/// With partial rotation, a cos or sin table may still be half a head wide. ONNX Runtime then ignores its row
/// length, and reads each position's angles straight after the previous one's.
expr::Tensor angle_table(Call& call, std::size_t input, const Dim& head_size) {
  const expr::Tensor& table = input_of_rank(call, input, 2);
  const Dim pairs = call.integer("rotary_embedding_dim", 0) / 2, width = table.shape()[1];
  if (pairs == 0 || call.shape_env.known_equal(width, pairs)) return table;
  call.shape_env.require(
      max(is_equal(width, pairs), is_equal(width, floordiv(head_size, 2))),
      call.label(input) + " must have one angle for each pair that turns, or for each of a head");
  const auto source = [&](const Indices& i) { return unflatten_index(i[0] * pairs + i[1], table.shape()); };
  call.shape_env.require_le(pairs, width, "rotary_embedding_dim is larger than a head");
  return view(table, {table.shape()[0], as_size(call, pairs, "rotary_embedding_dim is negative")}, source,
              "angles");
}

/// ONNX Runtime's `scale` and `is_packed_batching` concern only tables that it would extend, which it never
/// does.
expr::Tensor rotary_embedding(Call& call) {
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
      delegate(call, "RotaryEmbedding",
               {x, angle_table(call, 2, x.shape()[3]), angle_table(call, 3, x.shape()[3]), positions},
               call.attributes());
  return given.rank() == 4 ? y : join_heads(call, y);
}

}  // namespace

Attended attend(Call& call, const Tensors& inputs, bool normalized) {
  Attributes attributes = {{"softcap", call.real("softcap", 0)},
                           {"qk_matmul_output_mode", normalized ? 3 : 2}};
  if (call.real("scale", 0) != 0) attributes.emplace("scale", call.real("scale"));
  const Tensors results = delegate_all(call, "Attention", inputs, attributes);
  return {join_heads(call, results[0]), results[3]};
}

void define_attention(Table& table) {
  table.add(
      row("Attention",
          "input weights bias? mask_index? past? attention_bias? past_sequence_length? -> output present?",
          "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
          "rotary_embedding_dim scale unidirectional",
          "No do_rotary"),
      attention);
  table.add(
      row("QAttention",
          "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? past? "
          "-> output present?",
          "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"),
      quantized_attention);
  table.add(
      row("MultiHeadAttention",
          "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
          "past_sequence_length? cache_indirection? -> output present_key? present_value? qk?",
          "mask_filter_value num_heads scale unidirectional"),
      [](Call& call) {
        return multi_head_attention(
            call,
            {.bias = 3, .mask = 4, .attention_bias = 5, .past_key = 6, .past_length = 8, .indirection = 9});
      });
  table.add(row("DecoderMaskedMultiHeadAttention",
                "query key? value? mask_index? attention_bias? past_key? past_value? past_sequence_length? "
                "beam_width? cache_indirection? bias? -> output present_key? present_value? qk?",
                "mask_filter_value num_heads output_qk past_present_share_buffer scale", "No packed query"),
            decoder_masked_attention);
  table.add(row("RotaryEmbedding", "input position_ids cos_cache sin_cache -> output",
                "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
            rotary_embedding);
}

}  // namespace tensorkiln::ops::microsoft
