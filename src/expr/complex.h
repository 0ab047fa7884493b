// Complex numbers, as pairs of real expressions.
//
// The builders in expr/build.h take complex operands and work on their parts at once. So a complex expression
// is either a read or a `make_complex` node, and `real` and `imag` nodes take apart reads only.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// The dtype of a complex number's parts. Any other dtype is its own.
constexpr DType part_dtype(DType dtype) {
  return dtype == DType::complex64 ? DType::float32 : dtype == DType::complex128 ? DType::float64 : dtype;
}

/// From two float32 or two float64 parts.
PrimExpr make_complex(const PrimExpr& real, const PrimExpr& imag);

// These take real numbers too.
PrimExpr real_part(const PrimExpr& x);
PrimExpr imag_part(const PrimExpr& x);
PrimExpr conj(const PrimExpr& x);

/// A complex `z` times a real number. Unlike a complex product, it makes no NaN of an infinite part.
PrimExpr scale_parts(const PrimExpr& z, double factor);
/// z / |z|, or 0 for 0.
PrimExpr complex_sign(const PrimExpr& z);

/// What `apply` gives for complex operands of one dtype. `abs` is real. Branch cuts are the C library's.
PrimExpr apply_to_complex(Op op, const Exprs& operands);

}  // namespace tensorkiln::expr
