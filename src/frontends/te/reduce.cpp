// Reduction axes, and reducers.
#include "expr/reduce.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "frontends/te/promotion.h"
#include "frontends/te/requirements.h"

namespace tensorkiln::te {
namespace {

using detail::derive;
using detail::Domain;
using detail::state_of;
using expr::Op;

/// A length that `length` does not exceed at any value of the indices in it.
Dim longest(const expr::PrimExpr& length, const std::string& name, detail::Requirements& requirements) {
  const auto formula = expr::try_dim(length);
  if (const auto bound = formula ? upper_bound(*formula) : std::nullopt) return *bound;
  // As for the rows of a sparse matrix: each run finds the longest.
  const expr::PrimExpr most = expr::reduce_max(length, expr::free_variables(length));
  return requirements.value_of(derive(most, {}), fmt::format("the length of '{}'", name));
}

/// The terms that a reduction covers.
struct Terms {
  Terms(const Exprs& sources, const Axes& axes, const ReduceOptions& options, std::string_view what)
      : operands(sources) {
    for (const PrimExpr& axis : axes.list) {
      const auto& range = state_of(axis).axis;
      if (!range) fail(ErrorKind::type, "{}: the axis {} is not a result of reduce_axis", what, axis.str());
      variables.push_back(range->variable);
      narrow(range->condition);
    }
    if (options.where.defined()) {
      narrow(detail::as_condition(options.where, what));
      operands.push_back(options.where);
    }
    if (!options.init.empty() && options.init.size() != sources.size())
      fail(ErrorKind::value, "{}: {} sources, but {} values in init", what, sources.size(),
           options.init.size());
    operands.insert(operands.end(), axes.list.begin(), axes.list.end());
    operands.insert(operands.end(), options.init.begin(), options.init.end());
  }

  /// A condition may read data that only the earlier ones keep in range.
  void narrow(const expr::PrimExpr& condition) {
    counts = condition->has_read
                 ? expr::if_then_else(counts, condition, expr::make_constant(DType::bool_, false))
                 : counts & condition;
  }

  std::vector<Dim> variables;
  expr::PrimExpr counts = expr::make_constant(DType::bool_, true);
  Exprs operands;
};

PrimExpr fold(Op op, const PrimExpr& source, const Axes& axes, const ReduceOptions& options) {
  const Terms terms({source}, axes, options, op == Op::add ? "sum" : expr::op_name(op));
  expr::PrimExpr value = detail::settled(source);
  if (op == Op::add && value.dtype() == DType::bool_) value = expr::cast(DType::int32, value);
  const DType dtype = value.dtype();
  if (op != Op::add && is_complex(dtype))
    fail(ErrorKind::type, "{} is not defined for {}", expr::op_name(op), dtype_name(dtype));
  const expr::PrimExpr identity = op == Op::add   ? expr::make_constant(dtype, 0)
                                  : op == Op::min ? expr::highest_value(dtype)
                                                  : expr::lowest_value(dtype);
  const auto reduce = op == Op::add ? expr::sum : op == Op::min ? expr::reduce_min : expr::reduce_max;
  value = reduce(expr::if_then_else(terms.counts, value, identity), terms.variables);
  if (!options.init.empty())
    value = expr::apply(op, {expr::cast(dtype, api::unwrap(options.init[0])), value});
  return derive(value, terms.operands);
}

PrimExpr extreme(Op op, const PrimExpr& a, const PrimExpr& b) {
  const auto& axis = state_of(b).axis;
  if (axis && expr::uses(api::unwrap(a), axis->variable)) return fold(op, a, b, {});
  return detail::combine({a, b}, Domain::any, op);
}

/// For a reducer that picks one of its two tuples, as an argmax does: when it picks the first.
expr::PrimExpr picks_first(const expr::Exprs& a, const expr::Exprs& b, const expr::Exprs& combined) {
  for (std::size_t i = 0; i < combined.size() && combined.size() > 1; ++i) {
    const expr::PrimExpr& e = combined[i];
    if (!is_choice(e.op())) continue;
    if (e.arg(1).same_as(a[i]) && e.arg(2).same_as(b[i])) return e.arg(0);
    if (e.arg(1).same_as(b[i]) && e.arg(2).same_as(a[i])) return ~e.arg(0);
  }
  return {};
}

/// Terms are folded in no fixed order, but the usual argmax settles a tie by the order of its operands. So
/// such a reducer also carries the position of its pick, and always sees the earlier tuple first.
expr::Exprs reduce_in_order(expr::Exprs sources, const Terms& terms, expr::Exprs identities,
                            expr::Combiner combine) {
  const std::vector<Dim>& axes = terms.variables;
  bool picks = false;
  expr::Exprs results =
      expr::reduce(sources, axes, identities, [&](const expr::Exprs& a, const expr::Exprs& b) {
        expr::Exprs combined = combine(a, b);
        picks = picks_first(a, b, combined).defined();
        return combined;
      });
  if (!picks) return results;

  Shape extents;
  for (const Dim& axis : axes) extents.push_back(extent_of(axis));
  sources.push_back(expr::if_then_else(terms.counts, flatten_index(axes, extents), -1));
  identities.emplace_back(-1);
  results = expr::reduce(sources, axes, identities, [&](const expr::Exprs& a, const expr::Exprs& b) {
    const expr::PrimExpr in_order = expr::le(a.back(), b.back());
    expr::Exprs earlier, later;
    for (std::size_t i = 0; i + 1 < a.size(); ++i) {
      earlier.push_back(expr::select(in_order, a[i], b[i]));
      later.push_back(expr::select(in_order, b[i], a[i]));
    }
    expr::Exprs combined = combine(earlier, later);
    const expr::PrimExpr first = picks_first(earlier, later, combined);
    const expr::PrimExpr low = expr::minimum(a.back(), b.back()), high = expr::maximum(a.back(), b.back());
    combined.push_back(first.defined() ? expr::select(first, low, high) : low);
    return combined;
  });
  results.pop_back();
  return results;
}

}  // namespace

PrimExpr reduce_axis(const PrimExpr& low, const PrimExpr& high, const std::string& name) {
  detail::Requirements requirements;
  const auto bound = [&](const PrimExpr& e) -> expr::PrimExpr {
    if (!is_integer(e.dtype()) || !api::uses_index(e))
      return requirements.value_of(e, fmt::format("a bound of '{}'", name));
    requirements.add(state_of(e).needs);
    return expr::cast(DType::int64, api::unwrap(e));
  };
  const expr::PrimExpr first = bound(low), length = bound(high) - first;
  const Dim variable = expr::reduce_axis(tensorkiln::max(longest(length, name, requirements), Dim(0)), name);
  // An axis with fixed bounds needs no condition.
  const expr::PrimExpr counts = expr::free_variables(length).empty() ? expr::make_constant(DType::bool_, true)
                                                                     : expr::lt(variable, length);
  return detail::Access::make(detail::ExprState{.value = first + variable,
                                                .typing = detail::Typing::index,
                                                .needs = requirements.finish(),
                                                .axis = detail::Axis{variable, counts}});
}

PrimExpr sum(const PrimExpr& source, const Axes& axes, const ReduceOptions& options) {
  return fold(Op::add, source, axes, options);
}
PrimExpr min(const PrimExpr& source, const Axes& axes, const ReduceOptions& options) {
  return fold(Op::min, source, axes, options);
}
PrimExpr max(const PrimExpr& source, const Axes& axes, const ReduceOptions& options) {
  return fold(Op::max, source, axes, options);
}
PrimExpr min(const PrimExpr& a, const PrimExpr& b) { return extreme(Op::min, a, b); }
PrimExpr max(const PrimExpr& a, const PrimExpr& b) { return extreme(Op::max, a, b); }

Exprs CommReducer::operator()(const Exprs& sources, const Axes& axes, const ReduceOptions& options) const {
  if (sources.empty()) fail(ErrorKind::value, "comm_reducer: there is nothing to reduce");
  Terms terms(sources, axes, options, "comm_reducer");
  std::vector<DType> dtypes;
  for (const PrimExpr& source : sources) dtypes.push_back(source.dtype());
  const auto as_tuple = [&](const Exprs& given, const char* what) {
    if (given.size() != dtypes.size())
      fail(ErrorKind::value, "comm_reducer: {} sources, but {} gives {} values", dtypes.size(), what,
           given.size());
    terms.operands.insert(terms.operands.end(), given.begin(), given.end());
    expr::Exprs values;
    for (const PrimExpr& e : given) values.push_back(expr::cast(dtypes[values.size()], api::unwrap(e)));
    return values;
  };
  const auto as_handles = [](const expr::Exprs& values) {
    Exprs handles;
    for (const expr::PrimExpr& value : values) handles.push_back(derive(value, {}));
    return handles;
  };
  const auto combine = [&](const expr::Exprs& a, const expr::Exprs& b) {
    return as_tuple(combine_(as_handles(a), as_handles(b)), "fcombine");
  };

  const expr::Exprs identities = as_tuple(identity_(dtypes), "fidentity");
  expr::Exprs values;
  for (const PrimExpr& source : sources)
    values.push_back(expr::if_then_else(terms.counts, detail::settled(source), identities[values.size()]));
  values = reduce_in_order(values, terms, identities, combine);
  if (!options.init.empty()) values = combine(as_tuple(options.init, "init"), values);

  Exprs results;
  for (const expr::PrimExpr& value : values) results.push_back(derive(value, terms.operands));
  return results;
}

}  // namespace tensorkiln::te
