#include "ir/estimate.h"

#include <algorithm>
#include <cmath>

#include "expr/traverse.h"

namespace tensorkiln::schedule {
namespace {

constexpr double typical_symbol = 128;

double estimate(const Dim& x);

double estimate(const Atom& atom) {
  if (atom.kind == AtomKind::variable) return estimate(atom.a) - 1;
  if (atom.is_leaf()) return typical_symbol;
  const double a = estimate(atom.a), b = estimate(atom.b);
  switch (atom.kind) {
    case AtomKind::floordiv: return b == 0 ? 0 : std::floor(a / b);
    case AtomKind::mod: return b == 0 ? 0 : a - b * std::floor(a / b);
    case AtomKind::min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

double estimate(const Dim& x) {
  auto sum = static_cast<double>(constant_term(x));
  for (const Term& term : terms(x)) {
    auto part = static_cast<double>(term.coefficient);
    for (const AtomPtr& factor : term.factors) part *= estimate(*factor);
    sum += part;
  }
  return sum;
}

}  // namespace

int weight_of(expr::Op op) {
  if (op <= expr::Op::parameter || op == expr::Op::bitcast) return 0;
  if ((op >= expr::Op::exp && op <= expr::Op::atanh) || op == expr::Op::pow) return 16;
  return op == expr::Op::div || op == expr::Op::sqrt ? 6 : 1;
}

std::int64_t size_hint(const Dim& x) {
  if (x.is_constant()) return std::clamp<std::int64_t>(x.value(), -(1LL << 50), 1LL << 50);
  const double value = estimate(upper_bound(x).value_or(x));
  return std::isnan(value) ? 1LL << 50 : static_cast<std::int64_t>(std::clamp(value, -0x1p50, 0x1p50));
}

Dim operation_count(const expr::PrimExpr& e) {
  Dim count = 0;
  expr::visit(e, [&](const expr::PrimExpr& node) {
    if (node.op() != expr::Op::reduce) {
      count = count + weight_of(node.op());
      return true;
    }
    for (const expr::PrimExpr& source : expr::Reduction(node).sources) {
      count = count + volume(node->axes) * (operation_count(source) + 1);
    }
    return false;
  });
  return count;
}

int chains_side_by_side(const expr::PrimExpr& e) {
  bool has_chain = false;
  expr::visit(e, [&](const expr::PrimExpr& node) {
    has_chain = has_chain || (weight_of(node.op()) > 8 && node.dtype() == DType::float32);
    return true;
  });
  return has_chain && !e->has_reduce && size_hint(operation_count(e)) <= 64 ? 4 : 1;
}

int vectors_side_by_side(const expr::PrimExpr& e, const Dim& extent) {
  return size_hint(extent) >= 64 && chains_side_by_side(e) > 1 ? 4 : 1;
}

}  // namespace tensorkiln::schedule
