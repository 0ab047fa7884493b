#include "schedule/cpu/interior.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::schedule {
namespace {

/// Index arithmetic wraps in generated code, so nothing is deduced from numbers near the ends of int64.
bool is_moderate(const Dim& x) { return has_coefficients_below(x, 1LL << 31); }

/// This keeps the condition, which is one chain, shallow.
constexpr std::size_t most_tests = 64;

class Interior {
 public:
  explicit Interior(std::vector<Dim> vectors) : vectors_(std::move(vectors)), locals_(vectors_) {}

  /// Where this holds, for which it needs none of the local variables, `simplify` changes no value.
  PrimExpr condition = expr::make_constant(DType::bool_, true);
  bool concerns_vectors = false;

  PrimExpr simplify(const PrimExpr& value) {
    expr::visit(value, [&](const PrimExpr& e) {
      locals_.insert(locals_.end(), e->axes.begin(), e->axes.end());
      return e->has_reduce;
    });
    return expr::rewrite(value, [&](const PrimExpr& e) {
      if (e.op() == Op::read) return unclamped(e);
      // A border is a constant, or for a formula of several elements, one element.
      const bool pads =
          e.op() == Op::if_then_else && e.arg(1)->has_read &&
          (expr::as_constant(e.arg(2)) ||
           (e.arg(2).op() == Op::read && e.arg(1).op() != Op::read && e.arg(1).op() != Op::if_then_else));
      return pads ? expr::with_args(e, {assumed(e.arg(0)), e.arg(1), e.arg(2)}) : e;
    });
  }

 private:
  bool is_local(const Dim& x) const {
    return std::ranges::any_of(locals_, [&](const Dim& variable) { return depends_on(x, variable); });
  }

  /// Adds to the condition that `a <= b` for all values of the local variables, if that can be said.
  bool assume_le(const Dim& a, const Dim& b) {
    if (!is_moderate(a) || !is_moderate(b) || parts_.size() == most_tests) return false;
    const Dim gap = b - a;
    Substitution worst;
    for (const Dim& variable : locals_) {
      const auto stride = stride_of(gap, variable);
      if (!stride || !stride->is_constant()) return false;
      worst.emplace_back(variable, stride->value() < 0 ? extent_of(variable) - 1 : Dim(0));
    }
    const PrimExpr holds = expr::le(0, substitute(gap, worst));
    if (const auto known = expr::as_constant(holds); known && known->bits == 0) return false;
    if (std::ranges::count(parts_, holds.get(), &PrimExpr::get) == 0)
      condition = condition & parts_.emplace_back(holds);
    concerns_vectors = concerns_vectors || std::ranges::any_of(vectors_, [&](const Dim& variable) {
                         return depends_on(gap, variable);
                       });
    return true;
  }

  PrimExpr assumed(const PrimExpr& test) {
    if (test.op() == Op::bit_and) return assumed(test.arg(0)) & assumed(test.arg(1));
    if ((test.op() != Op::lt && test.op() != Op::le) || !expr::are_plain(test->args)) return test;
    const Dim &a = test.arg(0)->index, &b = test.arg(1)->index;
    const bool holds = is_moderate(a) && assume_le(test.op() == Op::lt ? a + 1 : a, b);
    return holds ? expr::make_constant(DType::bool_, true) : test;
  }

  PrimExpr unclamped(const PrimExpr& read) {
    Exprs indices = read->args;
    for (PrimExpr& index : indices) {
      if (index.op() == Op::index) index = unclamped(index->index);
    }
    return expr::with_args(read, std::move(indices));
  }

  /// Of each minimum or maximum, takes the operand that varies, or that rises from lane to lane. Each
  /// quotient is the same in all lanes.
  Dim unclamped(const Dim& x) {
    return map_factors(x, [&](const AtomPtr& atom) { return unclamped(atom); });
  }

  Dim unclamped(const AtomPtr& atom) {
    if (atom->kind == AtomKind::mod || atom->kind == AtomKind::floordiv) return unwrapped(atom);
    const bool clamps = atom->kind == AtomKind::min || atom->kind == AtomKind::max;
    if (!clamps || (!is_local(atom->a) && !is_local(atom->b))) return to_dim(atom);
    Dim index = unclamped(atom->a), limit = unclamped(atom->b);
    if (!is_local(index) || (is_local(limit) && !rises(index))) std::swap(index, limit);
    if (is_local(limit) && (!rises(index) || rises(limit))) return to_dim(atom);
    const bool is_inside = atom->kind == AtomKind::min ? assume_le(index, limit) : assume_le(limit, index);
    return is_inside ? index : to_dim(atom);
  }

  bool rises(const Dim& x) const { return stride_of(x, vectors_.back()) == 1; }

  Dim unwrapped(const AtomPtr& atom) {
    const Dim &index = atom->a, &period = atom->b;
    // A short period ends within most vectors.
    if (!rises(index) || is_local(period) || range_of(period).high < 4 * extent_of(vectors_.back()).value())
      return to_dim(atom);
    Substitution origin;
    for (const Dim& variable : locals_) origin.emplace_back(variable, 0);
    const Dim first = substitute(index, origin), remainder = mod(first, period) + index - first;
    if (!assume_le(remainder + 1, period) || !assume_le(0, remainder)) return to_dim(atom);
    return atom->kind == AtomKind::mod ? remainder : floordiv(first, period);
  }

  std::vector<Dim> vectors_;  ///< The variables that tell lanes and vectors apart,
  std::vector<Dim> locals_;   ///< and those with the axes of reductions.
  Exprs parts_;
};

}  // namespace

void with_interior(Builder& b, const PrimExpr& value, const Dim& lane, std::vector<Dim> unrolled,
                   FunctionRef<void(const PrimExpr&)> body) {
  unrolled.push_back(lane);
  Interior interior(std::move(unrolled));
  const PrimExpr simpler = interior.simplify(value);
  if (!interior.concerns_vectors) return body(value);
  b.branch(interior.condition, [&] { body(simpler); }, [&] { body(value); });
}

}  // namespace tensorkiln::schedule
