// Softmax and its relatives.
#include "ops/softmax.h"

#include "expr/traverse.h"

namespace tensorkiln::ops {

Softmax::Softmax(const expr::Tensor& x, const Axes& axes)
    : over(x.shape(), axes),
      // Any shift gives the same probabilities.
      largest(expr::differentiated_as(over.reduce(expr::reduce_max, x, "max"), 0.0)),
      exponentials(expr::compute(
          x.shape(), [&](const Indices& i) { return exp(widen(x(i)) - over.read(largest, i)); }, "exp")),
      total(over.reduce(expr::sum, exponentials, "sum")) {}

expr::Tensor softmax_over(const expr::Tensor& x, const Axes& axes) {
  const Softmax parts(x, axes);
  return expr::compute(
      x.shape(), [&](const Indices& i) { return cast(x.dtype(), parts.probability(i)); }, "softmax");
}

expr::Tensor log_softmax(const expr::Tensor& x, const Axes& axes) {
  const Over over(x.shape(), axes);
  const expr::Tensor largest = expr::differentiated_as(over.reduce(expr::reduce_max, x, "max"), 0.0);
  const auto shifted = [&](const Indices& i) { return widen(x(i)) - over.read(largest, i); };
  // The maximum contributes exactly 1 to the sum. It is kept apart for log1p, or it would swamp the other
  // terms when its probability is near 1.
  const expr::Tensor ties = over.reduce(
      expr::sum, [&](const Indices& i) { return cast(largest.dtype(), eq(shifted(i), 0)); }, "ties");
  const expr::Tensor others = over.reduce(
      expr::sum, [&](const Indices& i) { return select(eq(shifted(i), 0), 0, exp(shifted(i))); }, "sum");
  // The count of ties has no gradient, so the sum stands for theirs too.
  const expr::Tensor all = over.reduce(expr::sum, [&](const Indices& i) { return exp(shifted(i)); }, "sum");
  const expr::Tensor rest = expr::differentiated_as(others, all);
  const expr::Tensor log_total = expr::compute(
      rest.shape(), [&](const Indices& i) { return apply(Op::log1p, {ties(i) - 1 + rest(i)}); }, "log");
  const auto element = [&](const Indices& i) { return shifted(i) - over.read(log_total, i); };
  return expr::compute(x.shape(), element, "log_softmax");
}

namespace {

/// Before opset 13 a row was every axis from `axis` on.
Axes row_axes(const Call& call) {
  const int rank = float_input(call, 0).rank();
  if (call.version() >= 13) return {to_axis(call.integer("axis", -1), rank)};
  const std::int64_t first = call.integer("axis", 1);
  return axis_range(first == rank && call.version() < 11 ? rank : to_axis(first, rank), rank);
}

expr::Tensor hardmax(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Over over(x.shape(), row_axes(call));
  const expr::Tensor winner = over.position_of_extreme(x, expr::reduce_max, false);
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), eq(over.read(winner, i), flatten_index(over.along(i), over.along(x.shape()))));
  };
  return expr::compute(x.shape(), element, "hardmax");
}

}  // namespace

void define_softmaxes(Table& table) {
  table.add({"Softmax", 1, "input -> output", "axis"},
            [](Call& call) { return softmax_over(call.input(0), row_axes(call)); });
  table.add({"Hardmax", 1, "input -> output", "axis"}, hardmax);
  table.add({"LogSoftmax", 1, "input -> output", "axis"}, [](Call& call) {
    return cast_to(call.input(0).dtype(), log_softmax(call.input(0), row_axes(call)));
  });
}

}  // namespace tensorkiln::ops
