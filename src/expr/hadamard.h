// The Walsh-Hadamard transform. It spreads a vector's few large elements over all of them, so that a narrow
// range fits the whole. Applied twice, it multiplies by the length.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// Element `i` of the transform of `x`, which is a formula in that variable. Its extent is a power of two,
/// and at most 256.
PrimExpr hadamard(const PrimExpr& x, const Dim& i);
/// The `x` of such an expression. Undefined for any other.
PrimExpr hadamard_operand(const PrimExpr& e, const Dim& i);

}  // namespace tensorkiln::expr
