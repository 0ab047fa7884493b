// The chain rule through a reduction.
#include <algorithm>
#include <array>
#include <map>

#include "autodiff/parts.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/reduce.h"
#include "expr/traverse.h"

namespace tensorkiln::autodiff {
namespace {

class Isolator {
 public:
  Isolator(const Axes& in_scope, Tensors& made) : in_scope_(in_scope), made_(made) {}

  /// `e` is computed only where `guard` holds.
  PrimExpr isolate(const PrimExpr& e, const PrimExpr& guard) {
    if (!e->has_reduce) return e;
    auto& [kept, result] = done_[{e.get(), guard.get()}];
    if (result.defined()) return result;
    kept = guard;
    if (e.op() == Op::reduce) return result = stored(e, guard);
    Exprs args;
    for (const PrimExpr& arg : e->args) {
      const bool is_branch = e.op() == Op::if_then_else && !args.empty();
      args.push_back(
          isolate(arg, is_branch ? and_then(guard, args.size() == 1 ? args[0] : ~args[0]) : guard));
    }
    return result = expr::with_args(e, std::move(args));
  }

 private:
  PrimExpr stored(PrimExpr reduce, PrimExpr guard) {
    if (expr::may_fail(reduce) || !std::ranges::all_of(expr::reads_of(reduce), expr::is_provably_inside)) {
      for (const Dim& axis : in_scope_) {
        if (!expr::uses(reduce, axis)) guard = and_then(expr::lt(0, extent_of(axis)), guard);
      }
      const expr::Reduction parts(reduce);
      Exprs sources;
      for (const PrimExpr& source : parts.sources)
        sources.push_back(expr::if_then_else(guard, source, parts.identities[sources.size()]));
      reduce = expr::with_sources(reduce, sources, reduce->axes);
    }
    Axes axes = in_scope_;
    std::erase_if(axes, [&](const Dim& axis) { return !expr::uses(reduce, axis); });
    return made_.emplace_back(over(axes, reduce, "reduced"))(axes);
  }

  const Axes& in_scope_;
  Tensors& made_;
  /// By the node and the guard: that guard, which keeps the key valid, and the result.
  std::map<std::pair<const expr::ExprNode*, const expr::ExprNode*>, std::pair<PrimExpr, PrimExpr>> done_;
};

Dim position_in(std::span<const Dim> axes) { return flatten_index(axes, extents_of(axes)); }

/// The rules for one element of a reduction's result.
class Rules {
 public:
  Rules(const expr::Tensor& result, const PrimExpr& reduce, PrimExpr adjoint)
      : result_(result),
        reduce_(reduce),
        parts_(reduce),
        x_(parts_.sources[reduce->bits]),
        y_(result(result->axes())),
        g_(std::move(adjoint)) {}

  /// That of the result's own source, where a short formula gives it and no other source has one.
  std::optional<Guarded> known() const {
    if (parts_.is_fold(Op::add)) return Guarded{g_, always()};
    if (parts_.is_fold(Op::max) || parts_.is_fold(Op::min)) return extreme();
    if (parts_.sources.size() == 1 && is_float(x_.dtype()) &&
        parts_.combine({&x_, 1}, {&y_, 1})[0].same_as(logaddexp(x_, y_)))
      return Guarded{g_ * exp(x_ - y_), ne(x_, expr::lowest_value(x_.dtype()))};
    if (is_picked())
      return Guarded{g_, eq(member(reduce_, parts_.sources.size() - 1), position_in(parts_.axes))};
    return std::nullopt;
  }

  /// If it is a product, real or complex, and too long for `from_each_term`, whose folds of two factors are
  /// exact: the factor.
  PrimExpr factor_of_long_product() const {
    if (provably_le(product(extents_of(parts_.axes)), 3)) return {};
    if (parts_.is_fold(Op::mul)) return x_;
    const auto is_part = [&](const PrimExpr& e) { return e.dtype() == x_.dtype(); };
    if (parts_.sources.size() != 2 || !std::ranges::all_of(parts_.sources, is_part) ||
        (x_.dtype() != DType::float32 && x_.dtype() != DType::float64))
      return {};
    const PrimExpr factor = expr::make_complex(parts_.sources[0], parts_.sources[1]);
    const PrimExpr real = expr::real_part(expr::prod(factor, reduce_->axes));
    const expr::Reduction like(real);
    return std::ranges::equal(parts_.combined, like.combined, &PrimExpr::same_as) ? factor : PrimExpr();
  }

  std::vector<ReadAdjoint> through_product(const PrimExpr& factor, IsActive is_active) const {
    const auto terms_by = [&](auto others) {
      const PrimExpr slope = others(factor, g_, result_->axes(), reduce_->axes);
      const PrimExpr re = expr::real_part(slope), im = expr::imag_part(slope);
      // The Cauchy-Riemann equations.
      const std::array by_part = {Guarded{reduce_->bits == 0 ? re : im, always()},
                                  Guarded{reduce_->bits == 0 ? -im : re, always()}};
      return to_reads(Exprs(parts_.sources.begin(), parts_.sources.end()), by_part, is_active);
    };
    std::vector<ReadAdjoint> terms = terms_by(others_by_quotient);
    const std::vector<ReadAdjoint> exact = terms_by(others_by_kernel);
    for (std::size_t k = 0; k < terms.size(); ++k) terms[k].stand_in = exact[k].adjoint.value;
    return terms;
  }

  /// The result as a formula of one term, and of the fold of all the others. Those folds take quadratic time.
  PrimExpr from_each_term(const Axes& variables) const {
    Axes others;
    for (const Dim& axis : parts_.axes) others.push_back(expr::reduce_axis(extent_of(axis)));
    Exprs sources, rest;
    for (const PrimExpr& source : parts_.sources) {
      sources.push_back(
          expr::if_then_else(expr::ne(position_in(others), position_in(parts_.axes)),
                             expr::substitute(source, parts_.axes, Exprs(others.begin(), others.end())),
                             parts_.identities[sources.size()]));
    }
    const Exprs folds =
        expr::reduce(sources, others, Exprs(parts_.identities.begin(), parts_.identities.end()),
                     [&](const Exprs& a, const Exprs& b) { return parts_.combine(a, b); });
    for (const PrimExpr& fold : folds) rest.push_back(over(variables, fold, "others")(variables));
    return parts_.combine(parts_.sources, rest)[reduce_->bits];
  }

 private:
  /// A formula of the result's axes, from a tensor of its own.
  PrimExpr stored(const PrimExpr& e, const char* name) const {
    return over(result_->axes(), e, name)(result_->axes());
  }
  PrimExpr count(const PrimExpr& holds) const {
    return stored(expr::sum(expr::cast(x_.dtype(), holds), reduce_->axes), "count");
  }
  PrimExpr member(const PrimExpr& reduce, std::size_t position) const {
    expr::ExprNode node{.op = Op::reduce,
                        .dtype = reduce.arg(position).dtype(),
                        .args = reduce->args,
                        .bits = position,
                        .axes = reduce->axes};
    return stored(expr::intern(std::move(node)), "position");
  }

  /// Equal elements of a tensor share the adjoint. Otherwise the first extreme takes it: a formula that is
  /// computed again might round differently, and so equal none.
  Guarded extreme() const {
    const auto is_axis = [](const PrimExpr& index) {
      return index.op() == Op::index && terms(index->index).size() <= 1;
    };
    const PrimExpr& element = x_.op() == Op::cast ? x_.arg(0) : x_;
    if (element.op() == Op::read && std::ranges::all_of(element->args, is_axis)) {
      const PrimExpr is_extreme = eq(x_, y_) | is_nan(x_);
      return {g_ / count(is_extreme), is_extreme};
    }
    return {g_, is_first_extreme(result_->axes(), reduce_, always())};
  }

  /// Whether the result is that of one term, whose position is the tuple's last member, as for an argmax.
  bool is_picked() const {
    const PrimExpr &own = parts_.combined[reduce_->bits], &last = parts_.combined.back();
    const auto only_chooses = [&](const auto& self, const PrimExpr& e) -> bool {
      return is_choice(e.op()) ? self(self, e.arg(1)) && self(self, e.arg(2)) : e.op() == Op::parameter;
    };
    return parts_.sources.back().same_as(position_in(parts_.axes)) && is_choice(own.op()) &&
           is_choice(last.op()) && (own.arg(0).same_as(last.arg(0)) || own.arg(0).same_as(~last.arg(0))) &&
           only_chooses(only_chooses, own);
  }

  const expr::Tensor& result_;
  const PrimExpr& reduce_;
  expr::Reduction parts_;
  PrimExpr x_, y_, g_;  ///< The result's own source, the result, and its adjoint.
};

}  // namespace

PrimExpr is_first_extreme(const Axes& outer, const PrimExpr& reduce, const PrimExpr& counts) {
  const expr::Reduction parts(reduce);
  const auto better = [&](const Exprs& a, const Exprs& b) {
    const PrimExpr is_level = eq(a[0], b[0]) | (is_nan(a[0]) & is_nan(b[0]));
    const PrimExpr first = select(is_level, lt(a[1], b[1]),
                                  is_nan(a[0]) | (parts.is_fold(Op::max) ? gt(a[0], b[0]) : lt(a[0], b[0])));
    return Exprs{select(first, a[0], b[0]), select(first, a[1], b[1])};
  };
  const PrimExpr position = position_in(parts.axes), none = std::int64_t{INT32_MAX};
  const Exprs best = expr::reduce({parts.sources[0], expr::if_then_else(counts, position, none)},
                                  reduce->axes, {parts.identities[0], none}, better);
  return eq(over(outer, best[1], "position")(outer), position);
}

PrimExpr isolate_reductions(const PrimExpr& formula, const Axes& in_scope, Tensors& made) {
  if (formula.op() != Op::reduce) return Isolator(in_scope, made).isolate(formula, always());
  Axes inner = in_scope;
  inner.insert(inner.end(), formula->axes.begin(), formula->axes.end());
  Isolator isolator(inner, made);
  Exprs sources;
  for (const PrimExpr& source : expr::Reduction(formula).sources)
    sources.push_back(isolator.isolate(source, always()));
  return expr::with_sources(formula, sources, formula->axes);
}

std::vector<ReadAdjoint> through_reduction(const expr::Tensor& result, const PrimExpr& reduce,
                                           const PrimExpr& adjoint, IsActive is_active) {
  const expr::Reduction parts(reduce);
  for (const PrimExpr& part : std::span(reduce->args).subspan(parts.sources.size())) {
    if (varies(part, is_active))
      refuse("a reducer, or its identity, that itself reads what is differentiated");
  }
  const Rules rules(result, reduce, adjoint);
  if (const auto known = rules.known())
    return to_reads({parts.sources[reduce->bits]}, {&*known, 1}, is_active);
  if (const PrimExpr factor = rules.factor_of_long_product(); factor.defined())
    return rules.through_product(factor, is_active);
  Axes variables = result->axes();
  variables.insert(variables.end(), parts.axes.begin(), parts.axes.end());
  const Guarded whole{adjoint, always()};
  return to_reads({rules.from_each_term(variables)}, {&whole, 1}, is_active);
}

}  // namespace tensorkiln::autodiff
