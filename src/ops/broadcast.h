// NumPy's broadcasting, where a symbolic size may turn out to be 1.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

Shape broadcast_shapes(Call& call, Dims a, Dims b, std::string_view what = "the shapes do not broadcast");
/// Requires that `from`, the shape of `name`, broadcasts to `shape` without changing it.
void require_broadcasts(Call& call, Dims from, Dims shape, std::string_view name);
/// The same for an input, which it gives.
const expr::Tensor& input_broadcast_to(Call& call, std::size_t i, Dims shape);

/// The indices into a tensor of shape `from`, for the element at `indices` of its broadcast to `to`.
Indices broadcast_indices(const Call& call, Dims from, Dims to, Dims indices);
PrimExpr read_broadcast(const Call& call, const expr::Tensor& x, Dims to, Dims indices);

/// `function` of the elements of the tensors, broadcast together.
expr::Tensor zip(Call& call, const Tensors& tensors, FunctionRef<PrimExpr(const Exprs&)> function,
                 std::string name);

}  // namespace tensorkiln::ops
