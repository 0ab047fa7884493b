#include "ir/axes.h"

#include <algorithm>

#include "expr/traverse.h"

namespace tensorkiln::ir {

Dim volume(std::span<const Dim> axes) { return product(extents_of(axes)); }

std::vector<Dim> axes_used(const expr::PrimExpr& e, std::span<const Dim> axes) {
  std::vector<Dim> used;
  for (const Dim& axis : axes) {
    if (expr::uses(e, axis)) used.push_back(axis);
  }
  return used;
}

const Dim* innermost_axis(std::span<const Dim> axes) {
  const auto last =
      std::find_if(axes.rbegin(), axes.rend(), [](const Dim& axis) { return extent_of(axis) != 1; });
  return last == axes.rend() ? nullptr : &*last;
}

Substitution assign(std::span<const Dim> axes, std::span<const Dim> values) {
  Substitution point;
  for (std::size_t i = 0; i < axes.size(); ++i) point.emplace_back(axes[i], values[i]);
  return point;
}

Substitution units_at_zero(std::span<const Dim> axes) {
  Substitution units;
  for (const Dim& axis : axes) {
    if (extent_of(axis) == 1) units.emplace_back(axis, 0);
  }
  return units;
}

std::optional<Dim> offset_along(const expr::PrimExpr& read, const Dim& axis) {
  std::vector<Dim> plain;
  for (expr::PrimExpr part : read->args) {
    // A flattened offset that depends on data is a sum with its Dim part last.
    while (part.op() == expr::Op::add && !expr::uses(part.arg(0), axis)) part = expr::PrimExpr(part.arg(1));
    if (part.op() != expr::Op::index && expr::uses(part, axis)) return std::nullopt;
    plain.push_back(part->index);
  }
  return flatten_index(plain, read->tensor.shape());
}

std::optional<Dim> stride_along(const expr::PrimExpr& read, const Dim& axis) {
  const auto offset = offset_along(read, axis);
  return offset ? stride_of(*offset, axis) : std::nullopt;
}

std::vector<Dim> axes_unused(const expr::PrimExpr& e, std::vector<Dim> axes) {
  std::erase_if(axes, [&](const Dim& axis) { return expr::uses(e, axis); });
  return axes;
}

}  // namespace tensorkiln::ir
