// Winograd's minimal filtering along one axis, for three taps.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::passes {

/// F(m, 3) makes m outputs from m + 2 inputs with m + 2 products, where the definition takes 3m. The inputs
/// and the taps are each transformed to that many points, and the products there are transformed back.
class WinogradTransform {
 public:
  static constexpr int taps = 3;

  /// `outputs` is 2 or 4.
  explicit WinogradTransform(int outputs) : outputs_(outputs) {}

  int outputs() const { return outputs_; }
  int points() const { return outputs_ + taps - 1; }

  using Values = FunctionRef<expr::PrimExpr(int)>;
  // Each gives the element at an index that may be a variable, in float32.
  expr::PrimExpr of_inputs(Values input, const Dim& point) const;
  expr::PrimExpr of_taps(Values tap, const Dim& point) const;
  expr::PrimExpr of_products(Values product, const Dim& output) const;
  /// The largest factor with which the product at a point enters an output.
  expr::PrimExpr gain(const Dim& point) const;

 private:
  int outputs_;
};

}  // namespace tensorkiln::passes
