// Building reductions.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// A variable to reduce over, from 0 to `extent` - 1. The extent may have symbols but no other variable.
Dim reduce_axis(const Dim& extent, std::string_view name = "k");

/// Folds the next tuple into the tuple so far. It must be associative and commutative, rounding aside.
using Combiner = FunctionRef<Exprs(const Exprs& so_far, const Exprs& next)>;

/// Folds a tuple of sources over the axes, giving one expression for each member.
Exprs reduce(const Exprs& sources, const std::vector<Dim>& axes, const Exprs& identities, Combiner combine);

// A narrow float is accumulated in float32 and rounded once.
PrimExpr sum(const PrimExpr& source, const std::vector<Dim>& axes);
PrimExpr prod(const PrimExpr& source, const std::vector<Dim>& axes);
PrimExpr reduce_max(const PrimExpr& source, const std::vector<Dim>& axes);
PrimExpr reduce_min(const PrimExpr& source, const std::vector<Dim>& axes);

/// The `reduce` node like `e` with other sources and axes.
PrimExpr with_sources(const PrimExpr& e, const Exprs& sources, std::vector<Dim> axes);

}  // namespace tensorkiln::expr
