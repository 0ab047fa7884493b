// Products of many floats or complex numbers: keeping them in range, and their derivatives.
#pragma once

#include "expr/exponents.h"
#include "expr/operation.h"

namespace tensorkiln::expr {

/// The product of `factor`, a formula of `variables`, over those that are `reduced`. Its parts are
/// reductions, of the other variables. Factors are taken in no fixed order, and some of them together can
/// leave the range where the product does not. So the exponents are added up apart.
Normalised product_in_range(const PrimExpr& factor, const std::vector<Dim>& variables,
                            const std::vector<Dim>& reduced);

/// A precompiled kernel: the running products along the last axis, and their derivatives, in time that is
/// linear in the factors. All its tensors have one shape. It is exact at zeros, and nothing on the way to a
/// result leaves the range. Its gradients are more of its kind.
struct RunningProducts {
  Tensor factors;
  /// The result is differentiated along each of these.
  Tensors directions{};
  /// With these, the result is the derivative by each factor of the products' weighted sum.
  Tensor weights{};
  /// With these, a product has only the factors of one group: an int64 that is less than the axis is long.
  Tensor groups{};

  Tensor call() const;
  /// If that is how the tensor was made.
  static std::optional<RunningProducts> of(const Tensor& result);
  /// The same of `convert` of each tensor, which may add or remove the first axes: those are a batch.
  RunningProducts of_each(FunctionRef<Tensor(const Tensor&)> convert) const;
};

}  // namespace tensorkiln::expr
