// Rough sizes and costs, for choices that affect speed and never results.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::schedule {

/// The value with each symbol at a middling size and each variable at its largest. It saturates far from
/// overflow.
std::int64_t typical(const Dim& x);

/// The number of points that the variables span.
Dim volume(std::span<const Dim> axes);
Shape extents_of(std::span<const Dim> axes);
/// Those of the variables that `e` mentions.
std::vector<Dim> axes_used(const expr::PrimExpr& e, std::span<const Dim> axes);

/// Simple operations that one of this kind is worth.
int weight_of(expr::Op op);
/// Simple operations in computing `e` once, reductions included.
Dim operation_count(const expr::PrimExpr& e);

/// How many vectors of `e` to compute at once. A math function is one long chain of dependent steps, which a
/// core overlaps with few others unless they are interleaved.
int chains_side_by_side(const expr::PrimExpr& e);
/// The same, for neighbours along an axis.
int vectors_side_by_side(const expr::PrimExpr& e, const Dim& extent);

/// How far apart the elements of a `read` lie along a variable, if evenly.
std::optional<Dim> stride_along(const expr::PrimExpr& read, const Dim& axis);

}  // namespace tensorkiln::schedule
