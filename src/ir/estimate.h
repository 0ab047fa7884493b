// Rough costs, for choices that affect speed and never results.
#pragma once

#include "ir/axes.h"
#include "symbolic/size_hints.h"

namespace tensorkiln::ir {

/// Simple operations in computing `e` once, reductions included.
Dim operation_count(const expr::PrimExpr& e);

/// The terms of the longest reduction in `e`, or 1 if it has none.
std::int64_t most_terms(const expr::PrimExpr& e);

/// How many vectors of `e` to compute at once. A math function is one long chain of dependent steps, which a
/// core overlaps with few others unless they are interleaved.
int chains_side_by_side(const expr::PrimExpr& e);
/// The same, for neighbours along an axis.
int vectors_side_by_side(const expr::PrimExpr& e, const Dim& extent);

}  // namespace tensorkiln::ir
