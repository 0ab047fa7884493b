// Casts to and from the narrow floats and integers, as operations on their bits.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// `cast(dtype, x)`, where one of the two types or both are narrow.
PrimExpr expand_narrow_cast(DType dtype, const PrimExpr& x);

}  // namespace tensorkiln::expr
