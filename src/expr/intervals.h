// Interval arithmetic on formulas, which gives bounds that are formulas themselves.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// Inclusive. For a bool, whether it must hold and whether it may. An integer's are undefined if unknown.
struct Bounds {
  PrimExpr low, high;
};

/// What `e` lies between while some variables lie within their bounds. The result can be computed anywhere.
/// A float of which nothing is known, such as a sum, is taken to be at most `ordinary` in magnitude; no
/// comparison relies on that.
Bounds bounds_of(const PrimExpr& e, std::span<const std::pair<Dim, Bounds>> variables, double ordinary);

}  // namespace tensorkiln::expr
