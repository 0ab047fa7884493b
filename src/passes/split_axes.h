// Removing divisions from indices by splitting the axes that they divide.
#pragma once

#include "passes/passes.h"

namespace tensorkiln::passes {

/// A definition over finer axes. Its elements are in the same order as before.
struct SplitDefinition {
  std::vector<Dim> axes;
  /// The value of each new axis in terms of the old ones.
  std::vector<Dim> indices;
  PrimExpr body;
};

/// Where a read has `i / 64` or `i % 64`, and 64 divides the extent of `i`, makes `i` two axes. This applies
/// to the axes of reductions too, and is how a reshape or a grouped convolution shows its real structure.
SplitDefinition split_axes(std::span<const Dim> axes, const PrimExpr& body);

/// The same for any variables of some expressions, in place. Gives each new variable in terms of the old.
ir::Axes split_variables(ir::Axes& axes, expr::Exprs& expressions);

}  // namespace tensorkiln::passes
