// Exponentials and logarithms to the bases 2 and 10, for any float or complex dtype.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

// Base 2 is exact at the powers of two.
PrimExpr exp2(const PrimExpr& x);
PrimExpr log2(const PrimExpr& x);
/// Exact at the powers of ten.
PrimExpr log10(const PrimExpr& x);

}  // namespace tensorkiln::expr
