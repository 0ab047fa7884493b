#include "expr/scatter.h"

#include <algorithm>
#include <array>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "symbolic/size_hints.h"

namespace tensorkiln::expr {
namespace {

using Axes = std::vector<Dim>;

/// With fewer places, comparing whole vectors with each is quicker.
constexpr std::int64_t least_places = 8;

/// Appends the conditions that must all hold, in the order that they are tested.
void add_conjuncts(const PrimExpr& test, Exprs& all) {
  if (test.op() != Op::bit_and && !(test.op() == Op::if_then_else && is_zero(test.arg(2))))
    return all.push_back(test);
  add_conjuncts(test.arg(0), all);
  add_conjuncts(test.arg(1), all);
}

PrimExpr conjunction(std::span<const PrimExpr> tests) {
  const PrimExpr never = make_constant(DType::bool_, false);
  return tests.empty()       ? ~never
         : tests.size() == 1 ? tests[0]
                             : if_then_else(tests[0], conjunction(tests.subspan(1)), never);
}

/// For `data == axis`: the data, as an int64, and the axis.
std::optional<std::pair<PrimExpr, Dim>> as_search(const PrimExpr& test, const Axes& axes) {
  if (test.op() != Op::eq || test.arg(0).dtype() != DType::int64) return std::nullopt;
  for (const int side : {0, 1}) {
    const PrimExpr &data = test.arg(side), &index = test.arg(1 - side);
    if (index.op() == Op::index && std::ranges::count(axes, index->index) > 0 && data->has_read &&
        !uses(data, index->index) && size_hint(extent_of(index->index)) >= least_places) {
      return std::pair(data, index->index);
    }
  }
  return std::nullopt;
}

/// A formula for a reduction of the tensor's that searches, or nothing.
PrimExpr without_search(const Tensor& tensor, const PrimExpr& reduce) {
  const Reduction parts(reduce);
  constexpr std::array folds = {Op::add, Op::mul, Op::min, Op::max};
  const auto* fold = std::ranges::find_if(folds, [&](Op op) { return parts.is_fold(op); });
  const PrimExpr& identity = parts.identities[0];
  if (fold == folds.end() || !as_constant(identity) || reduce.dtype() == DType::bool_) return {};
  Exprs tests;
  PrimExpr value = parts.sources[0];
  for (; is_choice(value.op()) && value.arg(2).same_as(identity); value = PrimExpr(value.arg(1)))
    add_conjuncts(value.arg(0), tests);
  // A count, as of a histogram.
  if (*fold == Op::add && value.op() == Op::cast && value.arg(0).dtype() == DType::bool_) {
    add_conjuncts(value.arg(0), tests);
    value = make_constant(value.dtype(), 1);
  }

  Axes own = tensor->axes();
  std::erase_if(own, [&](const Dim& axis) { return !uses(reduce, axis); });
  Axes variables = reduce->axes;
  variables.insert(variables.end(), own.begin(), own.end());
  for (std::size_t k = 0; k < tests.size(); ++k) {
    const auto search = as_search(tests[k], variables);
    if (!search) continue;
    const Dim& axis = search->second;
    const PrimExpr& data = search->first;
    // The data may be read only where the earlier tests hold.
    if (std::ranges::any_of(std::span(tests).first(k),
                            [&](const PrimExpr& test) { return uses(test, axis); }))
      continue;
    const auto found = [&](const PrimExpr& e) { return substitute(e, {&axis, 1}, {&data, 1}); };
    tests[k] = in_range(data, 0, extent_of(axis));
    const PrimExpr guard = found(conjunction(tests));
    if (Axes rest = reduce->axes; std::erase(rest, axis) > 0)
      return with_sources(reduce, {if_then_else(guard, found(value), identity)}, rest);

    Exprs indices;
    for (const Dim& index : own) indices.push_back(index == axis ? data : index);
    std::erase(variables, axis);
    // The terms are added one by one, so a wider sum keeps the accuracy that blocks would give.
    const DType wide = *fold == Op::add && is_float(reduce.dtype()) ? DType::float64 : reduce.dtype();
    return cast(reduce.dtype(), scatter(extents_of(own), {variables, indices, found(value), guard}, wide,
                                        tensor->name, *fold, identity)(own));
  }
  return {};
}

}  // namespace

Tensor scatter(const Shape& shape, const Terms& terms, DType dtype, const std::string& name, Op fold,
               const PrimExpr& identity) {
  // The last axes that the terms go straight along make rows, which share a place.
  Exprs keys = terms.indices;
  const auto goes_straight = [&](std::size_t axis) {
    const Dim* const index = as_index(keys[axis]);
    return index != nullptr && std::ranges::count(terms.variables, *index) > 0 &&
           extent_of(*index) == shape[axis];
  };
  Axes row;
  while (!keys.empty() && goes_straight(keys.size() - 1)) {
    const Dim index = keys.back()->index;
    const auto has_it = [&](const PrimExpr& e) { return uses(e, index); };
    if (has_it(terms.guard) || std::ranges::count_if(keys, has_it) > 1) break;
    row.insert(row.begin(), index);
    keys.pop_back();
  }
  // The first such axes make a batch of separate scatters.
  Axes batch;
  while (batch.size() < keys.size() && goes_straight(batch.size()) &&
         std::ranges::count(batch, keys[batch.size()]->index) == 0)
    batch.push_back(keys[batch.size()]->index);
  PrimExpr place = 0;
  for (std::size_t axis = batch.size(); axis < keys.size(); ++axis) place = place * shape[axis] + keys[axis];
  place = if_then_else(terms.guard, place, 0);

  // What shares a place is folded first. With no such terms, the place need not be valid.
  Axes axes, shared;
  PrimExpr has_terms = make_constant(DType::bool_, true);
  for (const Dim& variable : terms.variables) {
    if (std::ranges::count(batch, variable) > 0) continue;
    const bool places = uses(place, variable) || uses(terms.guard, variable);
    if (!places) has_terms = has_terms & lt(0, extent_of(variable));
    if (std::ranges::count(row, variable) == 0) (places ? axes : shared).push_back(variable);
  }
  Axes place_axes = batch;
  for (Dim& axis : place_axes) {
    if (!uses(place, axis) && !uses(terms.guard, axis))
      axis = make_variable("shared", min(extent_of(axis), 1));
  }
  place_axes.insert(place_axes.end(), axes.begin(), axes.end());
  const Tensor places = over(place_axes, if_then_else(has_terms, place, 0), "places");
  axes.insert(axes.begin(), batch.begin(), batch.end());
  axes.insert(axes.end(), row.begin(), row.end());
  PrimExpr start = cast(dtype, identity);
  const auto combine = [&](const Exprs& a, const Exprs& b) { return Exprs{apply(fold, {a[0], b[0]})}; };
  const Tensor updates = over(
      axes, reduce({if_then_else(terms.guard, cast(dtype, terms.value), start)}, shared, {start}, combine)[0],
      name);
  return host_call(
      {"scatter_" + std::string(op_name(fold)), {{"batch", batch.size()}}},
      {compute(shape, [&](const Indices&) { return start; }, name), places, updates}, {{dtype, shape}})[0];
}

Tensor without_searches(const Tensor& tensor) {
  if (!tensor->body()->has_reduce) return tensor;
  const PrimExpr body = replace(tensor->body(), [&](const PrimExpr& e) -> PrimExpr {
    if (!e->has_reduce || e.op() == Op::if_then_else) return e;
    if (e.op() != Op::reduce) return {};
    const PrimExpr direct = without_search(tensor, e);
    return direct.defined() ? direct : e;
  });
  return body.same_as(tensor->body()) ? tensor : compute_over(tensor->axes(), body, tensor->name);
}

}  // namespace tensorkiln::expr
