// Casts to and from float16, bfloat16 and float8, as operations on their bits.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// `cast(dtype, x)`, where one of the two types or both are narrow floats.
PrimExpr expand_narrow_cast(DType dtype, const PrimExpr& x);

}  // namespace tensorkiln::expr
