// The steps that the expansions of math functions share, in float32 and in float64.
//
// Every expansion holds whether `fma` rounds once or twice. `minimum` and `maximum` keep a NaN, and so does
// the polynomial that follows them, so a NaN needs no select of its own.
#pragma once

#include <limits>

#include "expr/float_layout.h"

namespace tensorkiln::expr::approximation {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// The first 32 bits of ln 2, whose product with a float64's exponent is exact, and the rest.
inline constexpr double wide_ln2_high = 0x1.62e42ffp-1, wide_ln2_low = -0x1.718432a1b0e26p-35;

inline bool is_wide(const PrimExpr& x) { return x.dtype() == DType::float64; }

inline PrimExpr not_a_number(DType dtype) {
  return make_constant(dtype, std::numeric_limits<double>::quiet_NaN());
}

inline PrimExpr clamp(const PrimExpr& x, double low, double high) { return minimum(maximum(x, low), high); }

inline PrimExpr polynomial(std::span<const double> coefficients, const PrimExpr& x) {
  if (coefficients.size() == 1) return make_constant(x.dtype(), coefficients[0]);
  return fma(polynomial(coefficients.subspan(1), x), x, coefficients[0]);
}

/// x + x^3 P(x^2).
inline PrimExpr odd_polynomial(std::span<const double> coefficients, const PrimExpr& x,
                               const PrimExpr& square) {
  return fma(x * square, polynomial(coefficients, square), x);
}

/// 2^(k - bias) from the rounder + k, for a normal number. For k = 0 it is zero.
inline PrimExpr power_of_two(const PrimExpr& rounded) {
  const FloatLayout layout(rounded.dtype());
  return bitcast(layout.dtype, bitcast(layout.bits, rounded) << layout.mantissa_bits);
}

/// `magnitude`, whose sign bit must be clear unless it is a NaN, with that of `sign`.
inline PrimExpr with_sign(const PrimExpr& magnitude, const PrimExpr& sign) {
  const DType bits = FloatLayout(sign.dtype()).bits;
  const PrimExpr bit = bitcast(bits, sign) & bitcast(bits, make_constant(sign.dtype(), -0.0));
  return bitcast(sign.dtype(), bitcast(bits, magnitude) | bit);
}

/// `ordinary` where x is positive and finite, and otherwise log(x).
inline PrimExpr with_log_limits(const PrimExpr& x, const PrimExpr& ordinary) {
  return select(gt(x, 0), select(lt(x, infinity), ordinary, x),
                select(eq(x, 0), -infinity, not_a_number(x.dtype())));
}

/// An operation of float64 that has no expansion, whatever its `op`.
inline PrimExpr by_library(Op op, Exprs args) {
  return intern({.op = op, .dtype = DType::float64, .args = std::move(args), .bits = 1});
}
inline bool is_by_library(const PrimExpr& e) { return e->bits != 0; }

}  // namespace tensorkiln::expr::approximation
