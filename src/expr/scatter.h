// Terms that go to places which are data.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// At each value of the variables for which `guard` holds: a value, and the valid indices that it goes to.
struct Terms {
  std::vector<Dim> variables;
  Exprs indices;
  PrimExpr value, guard;
};

/// The tensor that has the sum of the terms at each index, in `dtype`. With another `fold`, it has their
/// minimum, maximum or product with `identity`.
Tensor scatter(const Shape& shape, const Terms& terms, DType dtype, const std::string& name,
               Op fold = Op::add, const PrimExpr& identity = 0);

/// The same elements, in time that is linear in the terms, where a reduction takes only those for which some
/// data equals an index. If that is the tensor's own, as in a histogram or a segment sum, the terms are
/// scattered. If it is the reduction's, the one term is looked up.
Tensor without_searches(const Tensor& tensor);

}  // namespace tensorkiln::expr
