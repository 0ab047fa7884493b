// Casts to and from the narrow floats and integers, as operations on their bits.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// A 32-bit integer as a float32, or a 64-bit one as a float64, which rounds to a narrower float as it does.
PrimExpr round_integer_to_odd(const PrimExpr& x);

/// `cast(dtype, x)`, where one of the two types or both are narrow.
PrimExpr expand_narrow_cast(DType dtype, const PrimExpr& x);

}  // namespace tensorkiln::expr
