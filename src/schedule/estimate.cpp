#include "schedule/estimate.h"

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

int weight_of(te::Op op) {
  if (op <= te::Op::parameter || op == te::Op::bitcast) return 0;
  if ((op >= te::Op::exp && op <= te::Op::atanh) || op == te::Op::pow) return 16;
  return op == te::Op::div || op == te::Op::sqrt ? 6 : 1;
}

}  // namespace

std::int64_t typical(const Dim& x) {
  if (x.is_constant()) return std::clamp<std::int64_t>(x.value(), -(1LL << 50), 1LL << 50);
  const double value = estimate(upper_bound(x).value_or(x));
  return std::isnan(value) ? 1LL << 50 : static_cast<std::int64_t>(std::clamp(value, -0x1p50, 0x1p50));
}

Shape extents_of(std::span<const Dim> axes) {
  Shape extents;
  for (const Dim& axis : axes) extents.push_back(extent_of(axis));
  return extents;
}

Dim volume(std::span<const Dim> axes) { return product(extents_of(axes)); }

Dim operation_count(const te::PrimExpr& e) {
  Dim count = 0;
  te::visit(e, [&](const te::PrimExpr& node) {
    if (node.op() != te::Op::reduce) {
      count = count + weight_of(node.op());
      return true;
    }
    for (const te::PrimExpr& source : te::Reduction(node).sources) {
      count = count + volume(node->axes) * (operation_count(source) + 1);
    }
    return false;
  });
  return count;
}

std::optional<Dim> stride_along(const te::PrimExpr& read, const Dim& axis) {
  std::vector<Dim> affine;
  for (const te::PrimExpr& index : read->args) {
    // A flattened offset that depends on data is a sum with its Dim part last.
    te::PrimExpr part = index;
    for (; part.op() == te::Op::add && !te::uses(part.arg(0), axis); part = part.arg(1)) {
    }
    if (part.op() != te::Op::index && te::uses(part, axis)) return std::nullopt;
    affine.push_back(part->index);
  }
  return stride_of(flatten_index(affine, read->tensor.shape()), axis);
}

}  // namespace tensorkiln::schedule
