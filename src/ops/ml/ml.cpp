#include "ops/ml/ml.h"

#include <algorithm>
#include <numbers>

#include "ops/softmax.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace ml {
namespace {

/// The normal distribution's quantile, by Winitzki's formula for the inverse error function. It is good to
/// two parts in a thousand, and both ONNX's reference and ONNX Runtime use it.
PrimExpr probit(const PrimExpr& p) {
  constexpr double a = 0.147;
  const PrimExpr x = 2 * p - 1, l = expr::log((1 - x) * (1 + x)), b = 2 / (std::numbers::pi * a) + l / 2;
  return expr::copysign(expr::sqrt(maximum(expr::sqrt(b * b - l / a) - b, 0)), x) * std::numbers::sqrt2;
}

/// Scores of about zero get no share.
expr::Tensor softmax_of_nonzero(const expr::Tensor& scores) {
  const Over classes(scores.shape(), {1});
  const expr::Tensor largest = classes.reduce(expr::reduce_max, scores, "largest");
  const auto raise = [&](const Indices& i) {
    const PrimExpr top = classes.read(largest, i);
    return select(gt(abs(scores(i)), 1e-7), expr::exp(scores(i) - top), scores(i) * expr::exp(-top));
  };
  const expr::Tensor raised = expr::compute(scores.shape(), raise, "raised");
  const expr::Tensor total = classes.reduce(expr::sum, raised, "total");
  return expr::compute(
      scores.shape(), [&](const Indices& i) { return raised(i) / classes.read(total, i); }, "scores");
}

}  // namespace

expr::Tensor samples(Call& call, DType dtype) {
  const expr::Tensor& x = call.input(0);
  if (x.rank() != 1 && x.rank() != 2) fail(ErrorKind::value, "X must have 1 or 2 axes");
  if (is_complex(x.dtype())) fail(ErrorKind::type, "X must be real");
  return cast_to(dtype, x.rank() == 1 ? unsqueeze(call, x, 0) : x);
}

expr::Tensor floats(const Call& call, std::string_view name, IntList shape) {
  const std::vector<double> values = call.reals(name);
  const Dim count = product(Shape(shape.begin(), shape.end()));
  if (count != std::ssize(values))
    fail(ErrorKind::value, "the attribute '{}' has {} values, expected {}", name, values.size(), count.str());
  return constant_of(values, shape, std::string(name), DType::float32);
}

Transform transform_of(const Call& call) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                                                         "PROBIT"};
  return static_cast<Transform>(std::ranges::find(names, call.choice("post_transform", names)) -
                                names.begin());
}

expr::Tensor transformed(Transform transform, const expr::Tensor& scores) {
  if (transform == Transform::probit)
    return map(scores, [](const PrimExpr& p) { return probit(p); }, "scores");
  if (transform == Transform::none || scores.shape()[1] == 1) return scores;
  if (transform == Transform::softmax_zero) return softmax_of_nonzero(scores);
  if (transform == Transform::logistic)
    return map(scores, [](const PrimExpr& x) { return expr::sigmoid(x); }, "scores");
  const Softmax softmax(scores, {1});
  return expr::compute(scores.shape(), [&](const Indices& i) { return softmax.probability(i); }, "scores");
}

expr::Tensor for_two_classes(Transform transform, const expr::Tensor& score, bool is_share) {
  const auto element = [&](const Indices& i) {
    const PrimExpr s = score(i[0], 0), is_first = expr::eq(i[1], 0);
    if (transform == Transform::logistic) return expr::sigmoid(select(is_first, -s, s));
    if (transform == Transform::probit) return select(is_first, probit(s), 0);
    return select(is_first, is_share ? 1 - s : -s, s);
  };
  return expr::compute({score.shape()[0], 2}, element, "scores");
}

expr::Tensor labels_by(std::span<const std::int64_t> labels, const expr::Tensor& scores,
                       FunctionRef<PrimExpr(const Dim& row)> choose) {
  const expr::Tensor table = constant_of(labels, {std::ssize(labels)}, "labels");
  const auto element = [&](const Indices& i) {
    return table(minimum(cast(DType::int64, choose(i[0])), std::ssize(labels) - 1));
  };
  return expr::compute({scores.shape()[0]}, element, "label");
}

expr::Tensor best_of(const expr::Tensor& scores) {
  return Over(scores.shape(), {1}).position_of_extreme(scores, expr::reduce_max, false);
}

expr::Tensor best_labels(std::span<const std::int64_t> labels, const expr::Tensor& scores) {
  const expr::Tensor best = best_of(scores);
  return labels_by(labels, scores, [&](const Dim& row) { return best(row, 0); });
}

}  // namespace ml

void define_ml(Table& table) {
  ml::define_linear_models(table);
  ml::define_preprocessing(table);
  ml::define_trees(table);
}

}  // namespace tensorkiln::ops
