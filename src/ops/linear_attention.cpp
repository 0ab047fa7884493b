// Linear attention: a loop over the tokens, whose state is a matrix for each head.
#include <algorithm>

#include "expr/operation.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

enum Input : std::size_t { query, key, value, past_state, decay, beta };

class LinearAttention {
 public:
  explicit LinearAttention(Call& call)
      : call_(call),
        batch_(input_of_rank(call, query, 3).shape()[0]),
        length_(call.input(query).shape()[1]),
        query_heads_(positive_attribute(call, "q_num_heads")),
        key_heads_(positive_attribute(call, "kv_num_heads")),
        heads_(call.integer("v_num_heads", 0) == 0 ? key_heads_ : positive_attribute(call, "v_num_heads")),
        output_heads_(std::max(query_heads_, heads_)),
        q_(by_heads(query, query_heads_)),
        k_(by_heads(key, key_heads_)),
        v_(by_heads(value, heads_)),
        state_shape_{batch_, heads_, k_.shape()[3], v_.shape()[3]} {
    if (query_heads_ % key_heads_ != 0 || heads_ % key_heads_ != 0 ||
        (call.integer("v_num_heads", 0) != 0 && query_heads_ != key_heads_)) {
      fail(ErrorKind::value, "{} query heads, {} key heads and {} value heads do not go together",
           query_heads_, key_heads_, heads_);
    }
    call.shape_env.require_equal(k_.shape()[3], q_.shape()[3], "the head sizes of query and key differ");
    const std::string_view rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    if (rule.starts_with("gated") != call.has_input(decay) ||
        rule.ends_with("delta") != call.has_input(beta)) {
      fail(ErrorKind::value,
           "decay goes with the gated rules and beta with the delta ones, but the rule is '{}'", rule);
    }
    if (call.has_input(decay)) {
      gate_ = map(by_heads(decay, heads_), [](const PrimExpr& g) { return exp(g); }, "gate");
      require_one_or(gate_.shape()[3], state_shape_[2],
                     "decay must have a value for each head or key element");
    }
    if (call.has_input(beta)) {
      rate_ = by_heads(beta, 1);
      require_one_or(rate_.shape()[3], heads_, "beta must have one value, or one for each head");
    }
  }

  Tensors run() {
    const DType dtype = shared_dtype(call_, query, past_state);
    const expr::Tensor first = call_.has_input(past_state) ? input_of_shape(call_, past_state, state_shape_)
                                                           : filled({}, expr::make_constant(dtype, 0));
    const auto start = [&](const Indices& i) { return cast(q_.dtype(), first(Dims(i).first(first.rank()))); };
    const Tensors all = expr::counted_loop(length_, {expr::compute(state_shape_, start, "state")},
                                           [&](const Dim& t, const Tensors& states) {
                                             const expr::Tensor next = updated(states[0], t);
                                             Tensors results = {next, read_out(next, t)};
                                             if (call_.wants_output(2))
                                               results.push_back(cast_to(first.dtype(), next));
                                             return results;
                                           });
    const expr::Tensor output =
        reshape(call_, transpose(all[1], {1, 0, 2, 3}), {batch_, length_, state_shape_[3] * output_heads_});
    return {cast_to(dtype, output), cast_to(first.dtype(), all[0]),
            call_.wants_output(2) ? transpose(all[2], {1, 0, 2, 3, 4}) : expr::Tensor()};
  }

 private:
  /// An input as [batch, length, heads, head size], in float32 unless the query is float64.
  expr::Tensor by_heads(std::size_t input, std::int64_t heads) {
    const Dim width = input_of_rank(call_, input, 3).shape()[2];
    const expr::Tensor& x = input_of_shape(call_, input, Shape{batch_, length_, width});
    const Dim size = divide_evenly(call_, width, heads, call_.label(input) + " does not divide into heads");
    return reshape(call_, cast_to(widen(float_input(call_, query).dtype()), x),
                   {batch_, length_, heads, size});
  }

  void require_one_or(const Dim& size, const Dim& full, std::string_view what) {
    call_.shape_env.require(max(is_equal(size, 1), is_equal(size, full)), what);
  }

  static PrimExpr read_spread(const expr::Tensor& x, const Indices& i) {
    return x(with(i, 3, i[3] * is_less_equal(2, x.shape()[3])));
  }

  expr::Tensor updated(const expr::Tensor& state, const Dim& t) const {
    const auto decayed = [&](const Indices& i) {
      return gate_.defined() ? state(i) * read_spread(gate_, {i[0], t, i[1], i[2]}) : state(i);
    };
    const auto key_at = [&](const Indices& i) {
      return k_(i[0], t, floordiv(i[1], heads_ / key_heads_), i[2]);
    };
    const auto written = [&](const Indices& i) {
      PrimExpr given = v_(i[0], t, i[1], i[2]);
      if (!rate_.defined()) return given;
      const Indices at = {i[0], i[1], expr::reduce_axis(state_shape_[2]), i[2]};
      return (given - sum(decayed(at) * key_at(at), {at[2]})) * read_spread(rate_, {i[0], t, 0, i[1]});
    };
    const expr::Tensor update = expr::compute({batch_, heads_, state_shape_[3]}, written, "update");
    return expr::compute(
        state_shape_, [&](const Indices& i) { return decayed(i) + key_at(i) * update(i[0], i[1], i[3]); },
        "state");
  }

  expr::Tensor read_out(const expr::Tensor& state, const Dim& t) const {
    const double given = call_.real("scale", 0);
    const PrimExpr scale = given != 0 ? PrimExpr(given) : 1 / sqrt(expr::cast(q_.dtype(), state_shape_[2]));
    const auto element = [&](const Indices& i) {
      const Dim d = expr::reduce_axis(state_shape_[2]);
      return sum(q_(i[0], t, floordiv(i[1], output_heads_ / query_heads_), d) *
                     state(i[0], floordiv(i[1], output_heads_ / heads_), d, i[2]),
                 {d}) *
             scale;
    };
    return expr::compute({batch_, output_heads_, state_shape_[3]}, element, "attended");
  }

  Call& call_;
  Dim batch_, length_;
  std::int64_t query_heads_, key_heads_, heads_, output_heads_;
  expr::Tensor q_, k_, v_, gate_, rate_;
  Shape state_shape_;
};

}  // namespace

void define_linear_attention(Table& table) {
  table.add(
      {"LinearAttention", 27, "query key value past_state? decay? beta? -> output present_state states?",
       "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
      [](Call& call) { return LinearAttention(call).run(); });
}

}  // namespace tensorkiln::ops
