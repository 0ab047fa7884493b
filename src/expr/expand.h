// Operations that no CPU has an instruction for, written with those that it has, so that they fuse and
// vectorise.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// The top operation of `e` in simpler ones over the same arguments, or nothing if it has no such form. A
/// code generator gives a function with no expansion to the C library, one element at a time.
///
/// Every cast to or from a narrow float has an expansion, with exactly the bits that `Tensor::to` gives.
std::optional<PrimExpr> expand(const PrimExpr& e);

/// Whether a `pow` is expanded into a few products, quotients and roots. Any other needs float64.
bool has_simple_exponent(const PrimExpr& power);

}  // namespace tensorkiln::expr
