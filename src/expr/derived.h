// Real functions that are formulas of the primitive operations.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// Whether the sign bit of a float is set, as it is for -0.
PrimExpr signbit(const PrimExpr& x);
/// False for integers. A complex number is infinite if either part is.
PrimExpr is_inf(const PrimExpr& x);

// Two floats of one dtype, with the C library's results for zeros, infinities and NaN.
PrimExpr copysign(const PrimExpr& magnitude, const PrimExpr& sign);
/// Overflows and underflows only where the result does.
PrimExpr hypot(const PrimExpr& x, const PrimExpr& y);
PrimExpr atan2(const PrimExpr& y, const PrimExpr& x);
/// log(exp(a) + exp(b)), without overflow.
PrimExpr log_add_exp(const PrimExpr& a, const PrimExpr& b);

}  // namespace tensorkiln::expr
