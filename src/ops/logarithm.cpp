// Log, with a numerically stable form for the logarithm of a sum of exponentials.
//
// In a log-softmax that a model spells out, the largest term is exactly 1. When its probability is near 1 the
// sum rounds to 1, and the small terms on which the logarithm depends are lost.
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ops/common.h"

namespace tensorkiln::ops {
namespace {

PrimExpr without_cast(const PrimExpr& e) { return e.op() == Op::cast ? e.arg(0) : e; }

bool is_plain_sum(const expr::Reduction& reduction) {
  const auto start = expr::as_constant(reduction.identities[0]);
  return reduction.is_fold(Op::add) && start && start->bits == 0;
}

/// The `reduce` node that gives the elements of `x`, if one operator computed them as sums of exponentials.
std::optional<PrimExpr> as_sum_of_exponentials(const expr::Tensor& x) {
  if (!x->is_computed() || !is_float(x.dtype())) return std::nullopt;
  // At most a reshape and a cast lie between an operator's sum and its output.
  PrimExpr e = without_cast(x->body());
  for (int step = 0; step < 2 && e.op() == Op::read; ++step) {
    const expr::Tensor tensor = e->tensor;
    if (!tensor->is_computed() || tensor->origin != x->origin ||
        (e.dtype() != x.dtype() && e.dtype() != widen(x.dtype())))
      return std::nullopt;
    e = without_cast(expr::substitute(tensor->body(), tensor->axes(), e->args));
  }
  if (e.op() != Op::reduce || e.dtype() != widen(x.dtype()) || !is_plain_sum(expr::Reduction(e)))
    return std::nullopt;
  const PrimExpr term = without_cast(e.arg(0));
  if (term.op() != Op::read || !term->tensor->is_computed()) return std::nullopt;
  return without_cast(term->tensor->body()).op() == Op::exp ? std::optional(e) : std::nullopt;
}

expr::Tensor logarithm(Call& call) {
  const expr::Tensor& x = call.input(0);
  const std::optional<PrimExpr> whole = as_sum_of_exponentials(x);
  if (!whole) return map(x, [](const PrimExpr& v) { return apply(Op::log, {v}); }, "y");

  const auto sum_of = [&](const PrimExpr& part, std::string name) {
    const PrimExpr sum = expr::with_sources(*whole, {part}, (*whole)->axes);
    const auto element = [&](const Indices& i) {
      return expr::substitute(sum, x->axes(), Exprs(i.begin(), i.end()));
    };
    return expr::compute(x.shape(), element, std::move(name));
  };
  const PrimExpr& term = whole->arg(0);
  const expr::Tensor ones = sum_of(cast(term.dtype(), eq(term, 1)), "ones");
  const expr::Tensor rest = sum_of(select(eq(term, 1), 0, term), "sum");
  const auto element = [&](const Indices& i) {
    const PrimExpr total = cast(x.dtype(), ones(i) + rest(i));
    return select(eq(ones(i), 1) & expr::lt(rest(i), 1), cast(x.dtype(), apply(Op::log1p, {rest(i)})),
                  log(total));
  };
  return expr::compute(x.shape(), element, "y");
}

}  // namespace

void define_logarithm(Table& table) { table.add({"Log", 1, "input -> output"}, logarithm); }

}  // namespace tensorkiln::ops
