// The formulas that activation operators share with the gates of recurrent layers.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

inline PrimExpr leaky_relu(const PrimExpr& x, const PrimExpr& slope) {
  return select(lt(x, 0), x * slope, x);
}

inline PrimExpr thresholded_relu(const PrimExpr& x, double alpha) { return select(gt(x, alpha), x, 0); }

inline PrimExpr elu(const PrimExpr& x, double alpha) {
  return select(lt(x, 0), apply(Op::expm1, {x}) * alpha, x);
}

inline PrimExpr hard_sigmoid(const PrimExpr& x, double alpha, double beta) {
  return minimum(maximum(x * alpha + beta, 0), 1);
}

inline PrimExpr softsign(const PrimExpr& x) { return x / (abs(x) + 1); }

/// log(1 + exp(x)), in a form that neither overflows nor loses small results.
inline PrimExpr softplus(const PrimExpr& x) { return maximum(x, 0) + apply(Op::log1p, {exp(-abs(x))}); }

}  // namespace tensorkiln::ops
