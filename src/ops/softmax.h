// Softmax over any axes, for the operators that contain one.
#pragma once

#include "ops/reduction.h"

namespace tensorkiln::ops {

/// The parts of a softmax: `x` less its largest element, the exponentials of that, and their sum.
struct Softmax {
  Softmax(const expr::Tensor& x, const Axes& axes);

  PrimExpr probability(const Indices& i) const { return exponentials(i) * (1 / over.read(total, i)); }

  Over over;
  expr::Tensor largest, exponentials, total;
};

/// In the dtype of `x`.
expr::Tensor softmax_over(const expr::Tensor& x, const Axes& axes);
/// The logarithm of a softmax, widened.
expr::Tensor log_softmax(const expr::Tensor& x, const Axes& axes);

}  // namespace tensorkiln::ops
