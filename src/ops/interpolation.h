// Weights for interpolating between samples, at a distance measured in samples.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

inline PrimExpr linear_weight(const PrimExpr& distance) { return maximum(1 - abs(distance), 0); }

/// Keys's cubic convolution kernel, whose slope at a distance of 1 is `a`.
inline PrimExpr cubic_weight(const PrimExpr& distance, double a) {
  const PrimExpr d = abs(distance);
  return select(le(d, 1), (d * (a + 2) - (a + 3)) * d * d + 1,
                select(lt(d, 2), (((d - 5) * d + 8) * d - 4) * a, 0));
}

}  // namespace tensorkiln::ops
