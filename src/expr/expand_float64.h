// The expansions that float64 needs a method of its own for. Each takes and gives float64.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr::float64 {

/// x = 2^`exponent` * `mantissa`, with that between sqrt(1/2) and sqrt(2).
struct Normalised {
  PrimExpr exponent, mantissa;
};
/// For a positive normal number.
Normalised normalise(const PrimExpr& x);

PrimExpr expand_exp(const PrimExpr& x);
PrimExpr expand_tanh(const PrimExpr& x);
PrimExpr expand_erf(const PrimExpr& x);
/// For a positive normal number that was scaled up by 2^`scaled_by`.
PrimExpr log_of_normal(const PrimExpr& x, const PrimExpr& scaled_by);
/// `log2` or `log10`, which are exact at the powers of their bases.
PrimExpr expand_logarithm(Op op, const PrimExpr& x);
/// For an `a` that is not negative. A power that float64 can hold exactly comes out exactly.
PrimExpr power_of_magnitude(const PrimExpr& a, const PrimExpr& y);
/// `sin`, `cos` or `tan`.
PrimExpr expand_circular(Op op, const PrimExpr& x);
/// atan(t), for t from 0 to 1.
PrimExpr small_angle(const PrimExpr& t);
PrimExpr expand_remainder(const PrimExpr& x, const PrimExpr& y);

}  // namespace tensorkiln::expr::float64
