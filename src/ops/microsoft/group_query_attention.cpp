// A decoder's attention, with its key-value cache. Each sample has its own number of tokens in the cache,
// which may have room for more.
#include <array>

#include "ops/heads.h"
#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops::microsoft {
namespace {

enum Input : std::size_t {
  query,
  key,
  value,
  past_key,
  past_value,
  last_positions,
  total_length,
  cosines,
  sines,
  position_ids,
  attention_bias,
  head_sink,
  key_scale,
  value_scale,
  query_norm,
  key_norm,
  query_lengths,
};

void check_supported(const Call& call) {
  if (call.has_input(key_scale) || call.has_input(value_scale) || call.flag("sliding_window_cache") ||
      call.flag("qk_output"))
    fail(ErrorKind::unsupported, "a quantised cache, sliding_window_cache and qk_output are not supported");
  for (const std::string_view attribute : {"k_quant_type", "v_quant_type"}) call.choice(attribute, {"NONE"});
  for (const std::size_t first : {key, past_key, cosines, query_norm}) {
    if (call.has_input(first) != call.has_input(first + 1))
      fail(ErrorKind::value, "{} and {} must be given together", call.label(first), call.label(first + 1));
  }
}

Tensors queries_keys_and_values(Call& call) {
  const Dim heads = positive_attribute(call, "num_heads"), shared = positive_attribute(call, "kv_num_heads");
  if (call.has_input(key)) {
    return {split_heads(call, call.input(query), heads), split_heads(call, call.input(key), shared),
            split_heads(call, call.input(value), shared)};
  }
  const expr::Tensor all = split_heads(call, call.input(query), heads + 2 * shared);
  return {slice_axis(all, 1, 0, heads), slice_axis(all, 1, heads, shared),
          slice_axis(all, 1, heads + shared, shared)};
}

class Step {
 public:
  Step(Call& call, const Dim& batch, const Dim& length) : call_(call), batch_(batch), length_(length) {
    total_ = as_size(call, call.value(total_length), "total_sequence_length is negative");
    const Dim held = call.has_input(past_key) ? input_of_rank(call, past_key, 4).shape()[2] : 0;
    capacity_ = call.sizes.simplify(max(total_, held));
    const expr::Tensor last = reshape(call, integer_input(call, last_positions), {batch});
    const auto after = [&](const Indices& b) {
      return checked_index(last(b), capacity_, "the cache, by seqlens_k") + 1;
    };
    after_ = expr::compute({batch}, after, "tokens_after");
    const auto before = [&](const Indices& b) {
      const PrimExpr fresh = call.has_input(query_lengths)
                                 ? checked_index(input_of_shape(call, query_lengths, Shape{batch})(b),
                                                 length + 1, "the queries, by query_seqlens")
                                 : minimum(after_(b), length);
      return checked_index(after_(b) - fresh, held + 1, "past_key, by seqlens_k");
    };
    before_ = expr::compute({batch}, before, "tokens_before");
  }

  expr::Tensor rotated(const expr::Tensor& x) const {
    const Shape tokens = {batch_, length_};
    const auto position = [&](const Indices& i) {
      // The padding after a sample's tokens may lie past the end of the tables.
      if (!call_.has_input(position_ids)) return minimum(before_(i[0]) + i[1], after_(i[0]) - 1);
      // A first prompt counts on from the first position that is given, and ignores the others.
      const expr::Tensor& given = input_of_shape(call_, position_ids, tokens);
      const PrimExpr is_prompt = truth(!call_.has_input(query_lengths)) & expr::eq(length_, total_);
      return select(is_prompt, cast(DType::int64, given(0, 0)) + i[1], cast(DType::int64, given(i)));
    };
    const expr::Tensor positions = expr::compute(tokens, position, "positions");
    const Dim size = input_of_rank(call_, cosines, 2).shape()[1] * 2;
    call_.sizes.require_le(size, x.shape()[3], "cos_cache is wider than half a head");
    const expr::Tensor turned =
        delegate(call_, "RotaryEmbedding",
                 {slice_axis(x, 3, 0, size), call_.input(cosines), call_.input(sines), positions},
                 {{"interleaved", call_.integer("rotary_interleaved", 0)}});
    return concat(call_, {turned, slice_axis(x, 3, size, x.shape()[3] - size)}, 3);
  }

  /// The cache with this step's tokens after each sample's own, and then zeros.
  expr::Tensor extended(std::size_t past, const expr::Tensor& fresh) const {
    call_.sizes.require_equal(fresh.shape()[0], batch_, "the batch sizes differ");
    call_.sizes.require_equal(fresh.shape()[2], length_, "there are not as many keys and values as queries");
    const auto element = [&](const Indices& i) {
      PrimExpr recent = only_where(
          lt(i[2], after_(i[0])), [&] { return fresh(with_index(i, 2, i[2] - before_(i[0]))); },
          expr::make_constant(fresh.dtype(), 0));
      if (!call_.has_input(past)) return recent;
      const expr::Tensor& old =
          input_of_shape(call_, past, with(fresh.shape(), 2, call_.input(past_key).shape()[2]));
      return only_where(
          expr::lt(i[2], old.shape()[2]) & lt(i[2], before_(i[0])), [&] { return old(i); }, recent);
    };
    return expr::compute(with(fresh.shape(), 2, capacity_), element, "present");
  }

  /// What is added to the scores of the whole cache.
  expr::Tensor bias() const {
    const bool causal = call_.flag("causal", true);
    const std::int64_t window = call_.integer("local_window_size", -1);
    const auto element = [&](const Indices& i) {
      const PrimExpr age = before_(i[0]) + i[2] - i[3];
      PrimExpr visible = lt(i[3], after_(i[0]));
      if (causal) visible = visible & ge(age, 0);
      if (window >= 0) visible = visible & lt(age, window);
      return select(visible, 0, expr::lowest_value(DType::float32));
    };
    expr::Tensor mask = expr::compute({batch_, 1, length_, capacity_}, element, "mask");
    if (!call_.has_input(attention_bias)) return mask;
    const expr::Tensor& given = input_of_rank(call_, attention_bias, 4);
    call_.sizes.require_equal(given.shape()[3], total_,
                              "attention_bias is not as long as total_sequence_length");
    return wide_sum(call_, {mask, embed(given, with(given.shape(), 3, capacity_), Shape(4), 0)});
  }

 private:
  Call& call_;
  Dim batch_, length_, total_, capacity_;
  expr::Tensor before_, after_;  ///< For each sample, the number of tokens in the cache.
};

/// A sink takes a share of each softmax and gives nothing back: it is one more key, whose value is zero.
void add_sink(Call& call, Tensors& inputs) {
  for (expr::Tensor& cache : std::span(inputs).subspan(1, 2))
    cache = embed(cache, with(cache.shape(), 2, cache.shape()[2] + 1), Shape(4), 0);
  const expr::Tensor bias = inputs[3];
  const Shape scores = with(inputs[0].shape(), 3, bias.shape()[3]);
  require_broadcasts(call, bias.shape(), scores, "attention_bias");
  const auto element = [&](const Indices& i) {
    const PrimExpr sink =
        call.has_input(head_sink) ? input_of_shape(call, head_sink, Shape{scores[1]})(i[1]) : 0;
    return only_where(
        expr::lt(i[3], scores[3]), [&] { return read_broadcast(call, bias, scores, i); },
        cast(bias.dtype(), sink));
  };
  inputs[3] = expr::compute(with(scores, 3, scores[3] + 1), element, "bias");
}

Tensors group_query_attention(Call& call) {
  check_supported(call);
  shared_dtype(call, query, last_positions);
  Tensors qkv = queries_keys_and_values(call);
  const Step step(call, qkv[0].shape()[0], qkv[0].shape()[2]);
  for (std::size_t k = 0; k < 2; ++k) {
    if (call.has_input(query_norm)) {
      const double epsilon =
          call.real(std::array{"q_norm_epsilon", "k_norm_epsilon"}[k], call.real("qk_norm_epsilon", 1e-6F));
      qkv[k] =
          delegate(call, "RMSNormalization", {qkv[k], call.input(query_norm + k)}, {{"epsilon", epsilon}});
    }
    if (call.flag("do_rotary")) qkv[k] = step.rotated(qkv[k]);
  }
  const expr::Tensor keys = step.extended(past_key, qkv[1]), values = step.extended(past_value, qkv[2]);
  Tensors inputs = {qkv[0], keys, values, step.bias()};
  if (call.has_input(head_sink) || call.integer("smooth_softmax", 0) == 1) add_sink(call, inputs);
  return {attend(call, inputs).first, keys, values};
}

}  // namespace

void define_group_query_attention(Table& table) {
  table.add(row("GroupQueryAttention",
                "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
                "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
                "k_norm_weight? query_seqlens? -> output present_key? present_value?",
                "causal do_rotary k_norm_epsilon k_quant_type kv_num_heads local_window_size num_heads "
                "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
                "smooth_softmax softcap v_quant_type",
                "No quantised cache, sliding_window_cache or qk_output"),
            group_query_attention);
}

}  // namespace tensorkiln::ops::microsoft
