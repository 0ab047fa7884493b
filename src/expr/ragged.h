// Reductions whose length depends on data, as over the rows of a sparse matrix.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// Such a reduction's axis is as long as the longest row, and its terms are the identity past the row's own
/// end. This finds that end from their conditions, as an int64 that uses none of the `unknown` variables. It
/// is undefined if there is none.
PrimExpr ragged_length(const Reduction& reduction, const Dim& axis, std::span<const Dim> unknown);

/// The `reduce` node without the tests that hold for every term before that end.
PrimExpr within_length(const PrimExpr& reduce, const Dim& axis);

}  // namespace tensorkiln::expr
