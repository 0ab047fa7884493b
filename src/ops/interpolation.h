// Interpolating between the samples of an image.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

// Interpolation kernels, as functions of a distance in samples.

inline PrimExpr linear_weight(const PrimExpr& distance) { return maximum(1 - abs(distance), 0); }

/// Keys's cubic convolution kernel, whose slope at a distance of 1 is `a`.
inline PrimExpr cubic_weight(const PrimExpr& distance, double a) {
  const PrimExpr d = abs(distance);
  return select(le(d, 1), (d * (a + 2) - (a + 3)) * d * d + 1,
                select(lt(d, 2), (((d - 5) * d + 8) * d - 4) * a, 0));
}

/// `at`, clamped to a valid index.
inline PrimExpr clamped_index(const PrimExpr& at, const Dim& size) {
  return minimum(maximum(cast(DType::int64, at), 0), size - 1);
}

/// The index and the weight of one sample along one axis. The index is in range even where the sample is
/// unused.
struct Tap {
  PrimExpr index, weight, counts;
};
using Taps = std::vector<Tap>;

/// Folds the weighted samples of `x[leading..., one tap of each axis]`.
inline PrimExpr blend(const expr::Tensor& x, Exprs leading, std::span<const Taps> axes, Op op = Op::add) {
  if (axes.empty()) return widen(x(leading));
  PrimExpr total;
  leading.emplace_back();
  for (const Tap& tap : axes[0]) {
    leading.back() = tap.index;
    const PrimExpr inner = blend(x, leading, axes.subspan(1), op);
    const PrimExpr term = select(tap.counts, inner * cast(inner.dtype(), tap.weight), 0);
    total = total.defined() ? apply(op, {total, term}) : term;
  }
  return total;
}

/// Requires spatial sizes that `blend` can sample. Its formula doubles with each axis.
inline void check_image(Call& call, Dims image) {
  if (image.size() > 4) fail(ErrorKind::unsupported, "more than 4 spatial axes are not supported");
  for (const Dim& size : image) call.shape_env.require_le(1, size, "the image is empty");
}

}  // namespace tensorkiln::ops
