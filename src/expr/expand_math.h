// Vectorisable forms of the math functions. docs/accuracy.md gives their error bounds.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// The function `op` of a float32 or float64, or nothing if it is left to the C library.
std::optional<PrimExpr> expand_function(Op op, const PrimExpr& x);

/// A float32 to one of a few constant powers, or nothing for any other.
std::optional<PrimExpr> expand_power(const PrimExpr& x, double exponent);

}  // namespace tensorkiln::expr
