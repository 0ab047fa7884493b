// Lists of axes, which are variables, and how a read moves along one.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::ir {

using expr::Exprs;
using expr::Op;
using expr::PrimExpr;

using Axes = std::vector<Dim>;

inline Axes operator+(Axes a, const Axes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The number of points that the axes span.
Dim volume(std::span<const Dim> axes);
/// Those that `e` mentions.
std::vector<Dim> axes_used(const expr::PrimExpr& e, std::span<const Dim> axes);
/// The others.
std::vector<Dim> axes_unused(const expr::PrimExpr& e, std::vector<Dim> axes);
/// The last whose extent is not 1, or null.
const Dim* innermost_axis(std::span<const Dim> axes);

/// Pairs each axis with its value.
Substitution assign(std::span<const Dim> axes, std::span<const Dim> values);
/// Pairs each axis of extent 1 with 0.
Substitution units_at_zero(std::span<const Dim> axes);

inline Substitution operator+(Substitution a, const Substitution& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The row-major offset of a `read`, less any part that is data. Empty if that part changes along `axis`.
std::optional<Dim> offset_along(const expr::PrimExpr& read, const Dim& axis);
/// How far apart the elements of a `read` lie along an axis, if evenly.
std::optional<Dim> stride_along(const expr::PrimExpr& read, const Dim& axis);

}  // namespace tensorkiln::ir
