#include "ops/reduction.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/products.h"
#include "ops/views.h"

namespace tensorkiln::ops {

Over::Over(Shape shape, Axes axes) : shape_(std::move(shape)), axes_(std::move(axes)) {
  std::ranges::sort(axes_);
}

expr::Tensor Over::compute(FunctionRef<PrimExpr(const Indices&, const std::vector<Dim>&)> reduction,
                           std::string name) const {
  Shape shape = shape_;
  for (const int axis : axes_) shape[axis] = 1;
  const auto folded = [&](Indices i) {
    const std::vector<Dim> variables = reduce_axes(along(shape_));
    for (std::size_t k = 0; k < axes_.size(); ++k) i[axes_[k]] = variables[k];
    return reduction(i, variables);
  };
  return expr::compute(shape, folded, std::move(name));
}

expr::Tensor Over::reduce(Fold fold, FunctionRef<PrimExpr(const Indices&)> element, std::string name) const {
  return compute(
      [&](const Indices& i, const std::vector<Dim>& variables) { return fold(element(i), variables); },
      std::move(name));
}

expr::Tensor Over::reduce(Fold fold, const expr::Tensor& x, std::string name) const {
  return reduce(fold, [&](const Indices& i) { return widen(x(i)); }, std::move(name));
}

PrimExpr Over::read(const expr::Tensor& reduced, Indices indices) const {
  for (const int axis : axes_) indices[axis] = 0;
  return reduced(indices);
}

expr::Tensor Over::average(const expr::Tensor& sum) const {
  return map(sum, [&](const PrimExpr& total) { return total / expr::cast(total.dtype(), count()); }, "mean");
}

expr::Tensor Over::position_of_extreme(const expr::Tensor& x, Fold fold, bool last) const {
  // Two plain reductions vectorise, where one over (value, index) pairs would not.
  const expr::Tensor extreme = reduce(fold, x, "extreme");
  const DType narrow =
      range_of(count()).high <= std::numeric_limits<std::int32_t>::max() ? DType::int32 : DType::int64;
  const auto candidate = [&](const Indices& i) {
    const PrimExpr value = widen(x(i));
    return select(eq(value, read(extreme, i)) | is_nan(value),
                  expr::cast(narrow, flatten_index(along(i), along(shape_))),
                  expr::cast(narrow, last ? Dim(0) : count()));
  };
  return cast_to(DType::int64, reduce(last ? expr::reduce_max : expr::reduce_min, candidate, "position"));
}

std::vector<Dim> Over::along(Dims all) const {
  std::vector<Dim> result;
  result.reserve(axes_.size());
  for (const int axis : axes_) result.push_back(all[axis]);
  return result;
}

Shape Over::others() const {
  Shape result;
  for (int axis = 0; axis < std::ssize(shape_); ++axis) {
    if (!contains(axes_, axis)) result.push_back(shape_[axis]);
  }
  return result;
}

namespace {

using Reducer = expr::Tensor (*)(const Over& over, const expr::Tensor& x);

/// Casts an integer to float64, for a root or a logarithm.
PrimExpr as_real(const PrimExpr& x) {
  return is_float(x.dtype()) || is_complex(x.dtype()) ? widen(x) : cast(DType::float64, x);
}

expr::Tensor total(const Over& over, const expr::Tensor& x) { return over.reduce(expr::sum, x, "sum"); }

expr::Tensor mean(const Over& over, const expr::Tensor& x) {
  // A sum of small integers may wrap where their mean would not.
  const expr::Tensor sums =
      total(over, is_integer(x.dtype()) && itemsize(x.dtype()) < 8 ? cast_to(DType::int64, x) : x);
  // In ONNX Runtime the mean of no elements is 0.
  const PrimExpr count = expr::cast(sums.dtype(), max(over.count(), 1));
  return map(sums, [&](const PrimExpr& sum) { return sum / count; }, "mean");
}

expr::Tensor product_of(const Over& over, const expr::Tensor& x) {
  expr::Tensor plain = over.reduce(expr::prod, x, "product");
  if (!is_inexact(x.dtype()) || !plain->elements().empty() || provably_le(over.count(), 2)) return plain;
  const auto in_range = [&](const Indices& i, const std::vector<Dim>& reduced) {
    std::vector<Dim> variables = i;
    std::erase(variables, 0);  // The index along an axis of size 1.
    const auto [mantissa, exponent] = expr::product_in_range(widen(x(i)), variables, reduced);
    return scaled(mantissa, exponent);
  };
  return expr::differentiated_as(over.compute(in_range, "product"), plain);
}

expr::Tensor l1_norm(const Over& over, const expr::Tensor& x) {
  return over.reduce(expr::sum, [&](const Indices& i) { return abs(widen(x(i))); }, "sum");
}

expr::Tensor sum_of_squares(const Over& over, const expr::Tensor& x) {
  return over.reduce(expr::sum, [&](const Indices& i) { return widen(x(i)) * widen(x(i)); }, "squares");
}

expr::Tensor l2_norm(const Over& over, const expr::Tensor& x) {
  if (is_complex(x.dtype())) fail(ErrorKind::type, "it is not defined for complex numbers");
  return map(
      sum_of_squares(over, is_float(x.dtype()) ? x : cast_to(DType::float64, x)),
      [](const PrimExpr& v) { return sqrt(v); }, "norm");
}

expr::Tensor log_sum(const Over& over, const expr::Tensor& x) {
  return map(total(over, x), [](const PrimExpr& sum) { return log(as_real(sum)); }, "log");
}

expr::Tensor log_sum_exp(const Over& over, const expr::Tensor& x) {
  const auto finite_or_zero = [](const PrimExpr& v) {
    return select(expr::is_inf(as_real(v)), 0, as_real(v));
  };
  const expr::Tensor shift =
      expr::differentiated_as(map(over.reduce(expr::reduce_max, x, "max"), finite_or_zero, "shift"), 0.0);
  const expr::Tensor sum = over.reduce(
      expr::sum, [&](const Indices& i) { return exp(as_real(x(i)) - over.read(shift, i)); }, "sum");
  return expr::compute(sum.shape(), [&](const Indices& i) { return log(sum(i)) + shift(i); }, "log");
}

expr::Tensor with_kept_axes(Call& call, const Over& over, const expr::Tensor& reduced) {
  return call.flag("keepdims", true) ? reduced : reshape(call, reduced, over.others());
}

expr::Tensor reduce_operator(Call& call, Reducer reducer) {
  const expr::Tensor& x = call.input(0);
  std::vector<std::int64_t> given = call.constants(1, "axes");
  // Naming an axis twice reduces it once.
  for (std::int64_t& axis : given) axis = to_axis(axis, x.rank());
  std::ranges::sort(given);
  given.erase(std::ranges::unique(given).begin(), given.end());
  const bool all = given.empty() && !call.flag("noop_with_empty_axes");
  const Over over(x.shape(), all ? axis_range(0, x.rank()) : to_axes(given, x.rank()));
  return with_kept_axes(call, over, cast_to(x.dtype(), reducer(over, x)));
}

expr::Tensor arg_extreme(Call& call, Fold fold) {
  const expr::Tensor& x = call.input(0);
  const Over over(x.shape(), {to_axis(call.integer("axis", 0), x.rank())});
  call.shape_env.require_le(min(product(over.others()), 1), over.count(), "the axis is empty");
  return with_kept_axes(call, over, over.position_of_extreme(x, fold, call.flag("select_last_index")));
}

}  // namespace

void define_reductions(Table& table) {
  const auto add = [&](std::string_view type, Reducer reducer) {
    table.add({type, 1, "data axes? -> reduced", "axes keepdims noop_with_empty_axes"},
              [reducer](Call& call) { return reduce_operator(call, reducer); });
  };
  add("ReduceSum", total);
  add("ReduceMean", mean);
  add("ReduceL1", l1_norm);
  add("ReduceL2", l2_norm);
  add("ReduceSumSquare", sum_of_squares);
  add("ReduceLogSum", log_sum);
  add("ReduceLogSumExp", log_sum_exp);
  add("ReduceProd", product_of);
  add("ReduceMax",
      [](const Over& over, const expr::Tensor& x) { return over.reduce(expr::reduce_max, x, "max"); });
  add("ReduceMin",
      [](const Over& over, const expr::Tensor& x) { return over.reduce(expr::reduce_min, x, "min"); });

  constexpr std::string_view attributes = "axis keepdims select_last_index";
  table.add({"ArgMax", 1, "data -> reduced", attributes},
            [](Call& call) { return arg_extreme(call, expr::reduce_max); });
  table.add({"ArgMin", 1, "data -> reduced", attributes},
            [](Call& call) { return arg_extreme(call, expr::reduce_min); });
}

}  // namespace tensorkiln::ops
