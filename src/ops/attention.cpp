// Scaled dot-product attention.
#include "ops/common.h"
#include "ops/contraction.h"
#include "ops/heads.h"
#include "ops/softmax.h"

namespace tensorkiln::ops {
namespace {

enum Input : std::size_t { query, key, value, mask, past_key, past_value, valid_lengths };

/// Whether a mask that is shorter than the keys is padded, to mask the rest. Before opset 24, one of length 1
/// broadcasts instead.
bool is_padded_to(Call& call, const Dim& length, const Dim& keys) {
  if (call.version() >= 24) return true;
  if (length == 1) return false;
  return call.shape_env.known_equal(length, keys) ||
         call.shape_env.assume(max(1 - is_equal(length, 1), is_equal(keys, 1)),
                               "attn_mask broadcasts along the keys");
}

/// The additive mask, [batch, heads, queries, keys], with size 1 on each axis that it is constant along.
/// Undefined if there is none.
expr::Tensor attention_bias(Call& call, const Shape& scores, DType dtype) {
  const std::int64_t left = call.integer("left_window_size", -1),
                     right = call.integer("right_window_size", -1);
  if (left < -1 || right < -1) fail(ErrorKind::value, "a window size is below -1");
  const bool causal = call.flag("is_causal"), padded = call.has_input(valid_lengths);
  if (!causal && !padded && left < 0 && right < 0 && !call.has_input(mask)) return {};

  const PrimExpr allowed = expr::make_constant(dtype, 0), barred = expr::lowest_value(dtype);
  Shape shape = {padded ? scores[0] : 1, 1, causal || left >= 0 || right >= 0 ? scores[2] : 1, scores[3]};
  expr::Tensor given;
  if (call.has_input(mask)) {
    const auto additive = [&](const PrimExpr& m) {
      return m.dtype() == DType::bool_ ? select(m, allowed, barred) : cast(dtype, m);
    };
    given = map(input_of_least_rank(call, mask, 1), additive, "mask");
    const int last = given.rank() - 1;
    if (is_padded_to(call, given.shape()[last], scores[3])) {
      call.shape_env.require_le(given.shape()[last], scores[3], "attn_mask is longer than the keys");
      given = embed(given, with(given.shape(), last, scores[3]), Shape(given.rank()), barred);
    }
    require_broadcasts(call, given.shape(), scores, "attn_mask");
    for (int axis = 0; axis < last; ++axis) {
      if (given.shape()[axis] != 1) shape[axis + 3 - last] = scores[axis + 3 - last];
    }
  }
  const auto element = [&](const Indices& i) {
    PrimExpr visible = truth(true),
             at = i[2] + (call.has_input(past_key) ? call.input(past_key).shape()[2] : 0);
    if (padded) {
      const PrimExpr length = cast(DType::int64, input_of_shape(call, valid_lengths, Shape{scores[0]})(i[0]));
      visible = expr::lt(i[3], length);
      at = at + length - scores[2];
    }
    if (causal) visible = visible & expr::le(i[3], at);
    if (left >= 0) visible = visible & le(at - i[3], left);
    if (right >= 0) visible = visible & le(i[3] - at, right);
    const PrimExpr bias = select(visible, allowed, barred);
    return given.defined() ? bias + read_broadcast(call, given, shape, i) : bias;
  };
  return expr::compute(shape, element, "bias");
}

/// The softmax over the keys. A fully masked row gives zeros.
expr::Tensor attention_weights(Call& call, const expr::Tensor& logits, const expr::Tensor& bias) {
  const bool in_doubles = dtype_attribute(call, "softmax_precision", DType::float32) == DType::float64;
  const Softmax softmax(in_doubles ? cast_to(DType::float64, logits) : logits, {3});
  const expr::Tensor best =
      bias.defined() ? Over(bias.shape(), {3}).reduce(expr::reduce_max, bias, "best_bias") : expr::Tensor();
  const auto element = [&](const Indices& i) {
    const PrimExpr weight = cast(logits.dtype(), softmax.probability(i));
    return best.defined()
               ? select(eq(read_broadcast(call, best, logits.shape(), i), expr::lowest_value(best.dtype())),
                        0, weight)
               : weight;
  };
  return expr::compute(logits.shape(), element, "weights");
}

Tensors attention(Call& call) {
  const DType dtype = shared_dtype(call, query, value);
  float_input(call, query);
  if (call.has_input(past_key) != call.has_input(past_value) ||
      (call.has_input(past_key) && call.has_input(valid_lengths))) {
    fail(ErrorKind::value, "past_key and past_value must be given together, and without nonpad_kv_seqlen");
  }
  const auto with_past = [&](std::size_t now, std::size_t past) {
    const expr::Tensor current = input_by_heads(call, now, "kv_num_heads");
    return call.has_input(past) ? concat(call, {input_of_rank(call, past, 4), current}, 2) : current;
  };
  const expr::Tensor q = input_by_heads(call, query, "q_num_heads"), k = with_past(key, past_key),
                     v = with_past(value, past_value);
  const auto agreed = [&](const expr::Tensor& a, const expr::Tensor& b, int axis, std::string_view what) {
    return call.shape_env.require_equal(a.shape()[axis], b.shape()[axis], what);
  };
  agreed(q, v, 0, "the batch sizes differ");
  const Shape shape = {agreed(q, k, 0, "the batch sizes differ"), q.shape()[1], q.shape()[2],
                       agreed(k, v, 2, "there are not as many keys as values")};
  const Dim depth = agreed(q, k, 3, "the head sizes of Q and K differ");
  const Dim sharing = divide_evenly(call, shape[1], agreed(k, v, 1, "the heads of K and V differ"),
                                    "the heads of Q are not a multiple of K's");

  const auto dot = [&](const Indices& i) {
    const Dim d = expr::reduce_axis(depth);
    return sum_of_products(q(i[0], i[1], i[2], d), k(i[0], floordiv(i[1], sharing), i[3], d), {d});
  };
  const DType wide = widen(dtype);
  const PrimExpr scale =
      call.has("scale") ? expr::make_constant(wide, call.real("scale")) : 1 / sqrt(expr::cast(wide, depth));
  const double cap = call.real("softcap", 0);
  const expr::Tensor scores =
      map(expr::compute(shape, dot, "scores"), [&](const PrimExpr& s) { return s * scale; }, "scaled");
  const expr::Tensor capped =
      cap > 0 ? map(scores, [&](const PrimExpr& s) { return tanh(s / cap) * cap; }, "capped") : scores;
  const expr::Tensor bias = attention_bias(call, shape, wide);
  const expr::Tensor logits =
      bias.defined() ? zip(
                           call, {capped, bias}, [](const Exprs& x) { return x[0] + x[1]; }, "logits")
                     : capped;
  const expr::Tensor weights = attention_weights(call, logits, bias);

  const auto mix = [&](const Indices& i) {
    const Dim t = expr::reduce_axis(shape[3]);
    return sum_of_products(weights(i[0], i[1], i[2], t),
                           cast(wide, v(i[0], floordiv(i[1], sharing), t, i[3])), {t});
  };
  const expr::Tensor y = cast_to(dtype, expr::compute(with(shape, 3, v.shape()[3]), mix, "attended"));
  const Tensors stages = {scores, capped, logits, weights};
  const std::int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail(ErrorKind::value, "qk_matmul_output_mode is {}, expected 0 to 3", stage);
  return {like_first_input(call, y), k, v, cast_to(dtype, stages[stage])};
}

}  // namespace

void define_attention(Table& table) {
  table.add({"Attention", 23,
             "Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen? -> Y present_key? present_value? "
             "qk_matmul_output?",
             "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
             "scale softcap softmax_precision"},
            attention);
}

}  // namespace tensorkiln::ops
