// Grouped-query attention with a key-value cache. Each sample has its own number of tokens in the cache,
// which may have spare capacity.
#include <array>
#include <limits>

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

void check_pairs(const Call& call) {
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

/// How the cache holds keys or values: as they are, or as multiples of a scale in 8 or 4 bits.
class CacheFormat {
 public:
  CacheFormat(Call& call, std::string_view attribute, std::size_t scale, const Shape& by_heads)
      : call_(call), bits_(call.integer("kv_cache_bit_width", 0)) {
    const std::string_view kind = call.choice(attribute, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    if (kind == "NONE" ? bits_ != 0 : bits_ != 4 && bits_ != 8)
      fail(ErrorKind::value, "kv_cache_bit_width is {}, which does not suit the {} '{}'", bits_, attribute,
           kind);
    if (kind == "NONE") return;
    scale_ = reshape(call, cast_to(DType::float32, float_input(call, scale)),
                     kind == "PER_TENSOR" ? Shape{} : Shape{by_heads[1], 1, by_heads[3]});
  }

  expr::Tensor stored(const expr::Tensor& x) const {
    if (bits_ == 0) return x;
    const auto code = [&](const Indices& i) {
      const PrimExpr scale = read_broadcast(call_, scale_, x.shape(), i);
      return round(select(eq(scale, 0), 0, cast(DType::float32, x(i)) / scale));
    };
    if (bits_ == 8)
      return expr::compute(x.shape(), [&](const Indices& i) { return cast(DType::int8, code(i)); }, "codes");
    // A byte has two codes, each plus 8, with the first in its low half.
    const auto pair = [&](const Indices& i) {
      const auto half = [&](int k) { return minimum(maximum(code(with(i, 3, i[3] * 2 + k)), -8), 7) + 8; };
      return cast(DType::uint8, half(0) + half(1) * 16);
    };
    const Dim bytes =
        divide_evenly(call_, x.shape()[3], 2, "a head of an odd size cannot be packed in 4 bits");
    return expr::compute(with(x.shape(), 3, bytes), pair, "codes");
  }

  /// Dequantises to float32.
  expr::Tensor values(const expr::Tensor& cache) const {
    if (bits_ == 0) return cache;
    const Shape shape = with(cache.shape(), 3, cache.shape()[3] * (8 / bits_));
    const auto element = [&](const Indices& i) {
      const PrimExpr code =
          bits_ == 8 ? cache(i) : code_in(cache(with(i, 3, floordiv(i[3], 2))), 4, mod(i[3], 2)) - 8;
      return cast(DType::float32, code) * read_broadcast(call_, scale_, shape, i);
    };
    return expr::compute(shape, element, "dequantized");
  }

 private:
  Call& call_;
  std::int64_t bits_;
  expr::Tensor scale_;
};

/// Where each sample's tokens are. A position counts from the start of the sequence. A row counts from the
/// oldest token in the cache, and is the same unless a sliding window has evicted some.
class Step {
 public:
  Step(Call& call, const Dim& batch, const Dim& queries, const Dim& new_keys)
      : call_(call), batch_(batch), queries_(queries), slides_(call.flag("sliding_window_cache")) {
    call.shape_env.require_le(new_keys, queries, "there are more keys than queries");
    const bool appends = call.shape_env.known_equal(new_keys, queries);
    if (!appends) {
      call.shape_env.require(max(is_equal(new_keys, queries), is_equal(new_keys, 0)),
                             "there must be as many keys as queries, or none");
    }
    total_ = as_size(call, call.value(total_length), "total_sequence_length is negative");
    held_ = call.has_input(past_key) ? input_of_rank(call, past_key, 4).shape()[2] : 0;
    rows_ = call.shape_env.simplify(slides_ ? held_ + new_keys : max(total_, held_));
    if (slides_) {
      call.shape_env.require_le(positive_attribute(call, "local_window_size"), held_,
                                "past_key is shorter than local_window_size");
    }
    const Dim any = std::numeric_limits<std::int32_t>::max();

    const expr::Tensor last = reshape(call, integer_input(call, last_positions), {batch});
    const auto after = [&](const Indices& b) {
      return checked_index(last(b), slides_ ? any : rows_, "the cache, by seqlens_k") + 1;
    };
    after_ = expr::compute({batch}, after, "tokens_after");
    const auto first_query = [&](const Indices& b) {
      return after_(b) - (call.has_input(query_lengths)
                              ? checked_index(input_of_shape(call, query_lengths, Shape{batch})(b),
                                              queries + 1, "the queries, by query_seqlens")
                              : minimum(after_(b), queries));
    };
    const auto before = [&](const Indices& b) {
      const PrimExpr count =
          appends ? first_query(b) : select(expr::eq(new_keys, 0), after_(b), first_query(b));
      return checked_index(count, (slides_ ? any : held_) + 1, "past_key, by seqlens_k");
    };
    before_ = expr::compute({batch}, before, "tokens_before");
    first_query_ = appends ? before_ : expr::compute({batch}, first_query, "first_query");
  }

  expr::Tensor rotated(const expr::Tensor& x) const {
    const Shape& table = input_of_rank(call_, cosines, 2).shape();
    const auto position = [&](const Indices& i) {
      // The padding after a sample's tokens may lie past the end of the tables.
      if (!call_.has_input(position_ids))
        return minimum(first_query_(i[0]) + i[1], maximum(after_(i[0]), table[0]) - 1);
      // A first prompt counts on from the first position that is given, and ignores the others.
      const expr::Tensor& given = input_of_rank(call_, position_ids, 2);
      call_.shape_env.require_equal(given.shape()[0], batch_,
                                    "position_ids does not have a row for each sample");
      call_.shape_env.require_le(queries_, given.shape()[1], "position_ids is shorter than the queries");
      const PrimExpr is_prompt = truth(!call_.has_input(query_lengths)) & expr::eq(queries_, total_);
      return select(is_prompt, cast(DType::int64, given(0, 0)) + i[1], cast(DType::int64, given(i)));
    };
    const expr::Tensor positions = expr::compute({batch_, x.shape()[2]}, position, "positions");
    const Dim size = table[1] * 2;
    call_.shape_env.require_le(size, x.shape()[3], "cos_cache is wider than half a head");
    const expr::Tensor turned =
        delegate(call_, "RotaryEmbedding",
                 {slice_axis(x, 3, 0, size), call_.input(cosines), call_.input(sines), positions},
                 {{"interleaved", call_.integer("rotary_interleaved", 0)}});
    return concat(call_, {turned, slice_axis(x, 3, size, x.shape()[3] - size)}, 3);
  }

  /// The cache with this step's tokens after each sample's own, and then zeros.
  expr::Tensor extended(std::size_t past, const expr::Tensor& fresh) const {
    if (call_.has_input(past)) input_of_shape(call_, past, with(fresh.shape(), 2, held_));
    call_.shape_env.require_equal(fresh.shape()[0], batch_, "the batch sizes differ");
    if (call_.has_input(past) && call_.input(past).dtype() != fresh.dtype())
      fail(ErrorKind::type, "{} must be {}", call_.label(past), dtype_name(fresh.dtype()));
    const auto element = [&](const Indices& i) {
      const PrimExpr position = position_of(i[0], i[2]), age = position - before_(i[0]),
                     zero = expr::make_constant(fresh.dtype(), 0);
      const auto recent = [&] {
        return only_where(lt(position, after_(i[0])), [&] { return fresh(with_index(i, 2, age)); }, zero);
      };
      const auto old = [&] { return call_.input(past)(i); };
      const PrimExpr is_old =
          truth(held_ != 0) & lt(position, before_(i[0])) & (slides_ ? expr::lt(i[2], held_) : truth(true));
      return only_where(truth(fresh.shape()[2] != 0) & in_range(age, 0, fresh.shape()[2]), recent,
                        only_where(is_old, old, zero));
    };
    return expr::compute(with(fresh.shape(), 2, rows_), element, "present");
  }

  /// What is kept of an extended cache for the next step.
  expr::Tensor kept(const expr::Tensor& cache) const {
    if (!slides_) return cache;
    const auto element = [&](const Indices& i) {
      const PrimExpr position = evicted(after_(i[0])) + i[2];
      return only_where(
          lt(position, after_(i[0])),
          [&] { return cache(with_index(i, 2, position - evicted(before_(i[0])))); },
          expr::make_constant(cache.dtype(), 0));
    };
    return expr::compute(with(cache.shape(), 2, held_), element, "present");
  }

  /// What is added to the scores of an extended cache.
  expr::Tensor bias() const {
    const auto element = [&](const Indices& i) {
      return select(is_visible(i), 0, expr::lowest_value(DType::float32));
    };
    expr::Tensor mask = expr::compute({batch_, 1, queries_, rows_}, element, "mask");
    if (!call_.has_input(attention_bias)) return mask;
    const expr::Tensor& given = input_of_rank(call_, attention_bias, 4);
    call_.shape_env.require_equal(given.shape()[3], total_,
                                  "attention_bias is not as long as total_sequence_length");
    if (!slides_) return wide_sum(call_, {mask, embed(given, with(given.shape(), 3, rows_), Shape(4), 0)});
    // Its columns are positions.
    const Shape shape = with(given.shape(), 0, batch_);
    require_broadcasts(call_, given.shape(), shape, "attention_bias");
    const auto by_row = [&](const Indices& i) {
      const PrimExpr position = position_of(i[0], i[3]);
      const auto read = [&] {
        const Indices source = broadcast_indices(call_, given.shape(), shape, i);
        return given(with_index(source, 3, checked_index(position, total_, "attention_bias, by seqlens_k")));
      };
      return only_where(lt(position, after_(i[0])), read, expr::make_constant(given.dtype(), 0));
    };
    return wide_sum(call_, {mask, expr::compute(with(shape, 3, rows_), by_row, "bias")});
  }

  /// The scores for `total_sequence_length` keys, with 0 for those that a query does not see.
  expr::Tensor reported(const expr::Tensor& scores) const {
    if (slides_) fail(ErrorKind::unsupported, "qk_output does not go with sliding_window_cache");
    return expr::compute(
        with(scores.shape(), 3, total_),
        [&](const Indices& i) { return select(is_visible(i), scores(i), 0); }, "qk");
  }

 private:
  /// How many of its first `count` tokens a sample's sliding cache has dropped. Once full, it drops all that
  /// have left the window in one go.
  PrimExpr evicted(const PrimExpr& count) const {
    const Dim stride = held_ - call_.integer("local_window_size") + 1;
    return (maximum(count - held_, 0) + (stride - 1)) / stride * stride;
  }

  PrimExpr position_of(const Dim& sample, const Dim& row) const {
    return slides_ ? evicted(before_(sample)) + row : PrimExpr(row);
  }

  /// For an index of the scores. The padding after a sample's queries sees what the last of them sees.
  PrimExpr is_visible(const Indices& i) const {
    const PrimExpr position = position_of(i[0], i[3]);
    const PrimExpr age = minimum(first_query_(i[0]) + i[2], after_(i[0]) - 1) - position;
    const std::int64_t window = call_.integer("local_window_size", -1);
    const PrimExpr visible = call_.flag("causal", true) ? ge(age, 0) : lt(position, after_(i[0]));
    return window >= 0 ? visible & lt(age, window) : visible;
  }

  Call& call_;
  Dim batch_, queries_;
  bool slides_;
  Dim total_, held_;  ///< total_sequence_length, and the length of past_key.
  Dim rows_;          ///< Of an extended cache.
  /// For each sample: the number of tokens before and after the step, and the position of its first query.
  expr::Tensor before_, after_, first_query_;
};

/// An attention sink adds to the softmax's denominator only. It is modelled as one more key, whose value is
/// zero.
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
  check_pairs(call);
  const DType dtype = shared_dtype(call, query, past_key);
  Tensors qkv = queries_keys_and_values(call);
  const Dim new_keys = call.shape_env.require_equal(qkv[1].shape()[2], qkv[2].shape()[2],
                                                    "there are not as many keys as values");
  const Step step(call, qkv[0].shape()[0], qkv[0].shape()[2], new_keys);
  for (std::size_t k = 0; k < 2; ++k) {
    if (call.has_input(query_norm)) {
      const double epsilon =
          call.real(std::array{"q_norm_epsilon", "k_norm_epsilon"}[k], call.real("qk_norm_epsilon", 1e-6F));
      qkv[k] =
          delegate(call, "RMSNormalization", {qkv[k], call.input(query_norm + k)}, {{"epsilon", epsilon}});
    }
    if (call.flag("do_rotary")) qkv[k] = step.rotated(qkv[k]);
  }
  const CacheFormat key_format(call, "k_quant_type", key_scale, qkv[1].shape()),
      value_format(call, "v_quant_type", value_scale, qkv[2].shape());
  const expr::Tensor keys = step.extended(past_key, key_format.stored(qkv[1])),
                     values = step.extended(past_value, value_format.stored(qkv[2]));
  Tensors inputs = {qkv[0], key_format.values(keys), value_format.values(values), step.bias()};
  inputs[0] = cast_to(inputs[1].dtype(), inputs[0]);
  if (call.has_input(head_sink) || call.integer("smooth_softmax", 0) == 1) add_sink(call, inputs);

  const std::int64_t stage = call.integer("qk_output", 0);
  if (stage < 0 || stage > 2) fail(ErrorKind::value, "qk_output is {}, expected 0, 1 or 2", stage);
  const auto [output, scores] = attend(call, inputs, stage == 2);
  Tensors results = {cast_to(dtype, output), step.kept(keys), step.kept(values)};
  if (stage != 0 && call.wants_output(3)) results.push_back(cast_to(dtype, step.reported(scores)));
  return results;
}

}  // namespace

void define_group_query_attention(Table& table) {
  table.add(row("GroupQueryAttention",
                "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
                "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
                "k_norm_weight? query_seqlens? -> output present_key? present_value? output_qk?",
                "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
                "local_window_size num_heads "
                "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
                "smooth_softmax softcap v_quant_type",
                "No float8 cache"),
            group_query_attention);
}

}  // namespace tensorkiln::ops::microsoft
