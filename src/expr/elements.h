// Partial evaluation of small tensors, which is how shape arithmetic resolves at compile time.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// What `TensorNode::Computed::elements` holds for this tensor.
Exprs evaluate_elements(const TensorNode& node);

/// The element at these indices as a formula that reads nothing, or an undefined expression.
PrimExpr known_element(const Tensor& tensor, std::span<const PrimExpr> indices);

}  // namespace tensorkiln::expr
