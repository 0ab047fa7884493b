// Reducing a tensor over some of its axes. Each reduction is a tensor of its own.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// `expr::sum` or one of its kind.
using Fold = PrimExpr (*)(const PrimExpr& source, const std::vector<Dim>& axes);

/// A shape and the axes to reduce over. A reduced tensor keeps those axes with size 1, as with keepdims.
class Over {
 public:
  Over(Shape shape, Axes axes);

  /// Each element is `reduction` of the indices into the whole shape, and the variables among them.
  expr::Tensor compute(FunctionRef<PrimExpr(const Indices&, const std::vector<Dim>&)> reduction,
                       std::string name) const;
  /// The fold of `element`, which is given indices into the whole shape.
  expr::Tensor reduce(Fold fold, FunctionRef<PrimExpr(const Indices&)> element, std::string name) const;
  /// The fold of the elements of `x`, widened.
  expr::Tensor reduce(Fold fold, const expr::Tensor& x, std::string name) const;
  /// Reads a reduced tensor, for the element at these indices of the whole shape.
  PrimExpr read(const expr::Tensor& reduced, Indices indices) const;
  /// Divides a reduced tensor by the number of elements that went into each of its own.
  expr::Tensor average(const expr::Tensor& sum) const;
  /// Argmax or argmin: the row-major position among the reduced axes of the first, or `last`, extreme
  /// element. NaN counts as extreme in both directions.
  expr::Tensor position_of_extreme(const expr::Tensor& x, Fold fold, bool last) const;

  const Axes& axes() const { return axes_; }
  /// The sizes or indices on the reduced axes.
  std::vector<Dim> along(Dims all) const;
  /// The shape without them.
  Shape others() const;
  Dim count() const { return product(along(shape_)); }

 private:
  Shape shape_;
  Axes axes_;
};

}  // namespace tensorkiln::ops
