// Data movement: reshapes, transposes, slices, concatenation and padding, as index maps.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// One read of `x`, at the indices that `source` gives for each element.
expr::Tensor view(const expr::Tensor& x, Shape shape, FunctionRef<Indices(const Indices&)> source,
                  std::string name);

/// Requires that the number of elements stays the same.
expr::Tensor reshape(Call& call, const expr::Tensor& x, const Shape& shape);
/// With a new axis of size 1.
expr::Tensor unsqueeze(Call& call, const expr::Tensor& x, int axis);
/// Axis `i` of the result is axis `order[i]` of `x`.
expr::Tensor transpose(const expr::Tensor& x, const Axes& order);
/// The other axes keep their order.
expr::Tensor move_axis(const expr::Tensor& x, int from, int to);
/// Swaps the last two axes.
expr::Tensor transpose_matrices(const expr::Tensor& x);

expr::Tensor reversed(const expr::Tensor& x, int axis);
/// The caller keeps the range inside the axis.
expr::Tensor slice_axis(const expr::Tensor& x, int axis, const Dim& start, const Dim& length);
/// Requires that the other axes agree.
expr::Tensor concat(Call& call, const Tensors& parts, int axis);
/// ONNX Runtime's Concat: a part of length 0 may have any other sizes. The axis may be negative.
expr::Tensor concat_ignoring_empty(Call& call, Tensors parts, std::int64_t axis);
/// `concat` along a new axis.
expr::Tensor stack(Call& call, Tensors parts, int axis);
/// Combines each run of up to `longest` neighbours, so that an operator with many inputs becomes a tree of
/// small kernels.
Tensors combine_runs(const Tensors& tensors, std::size_t longest,
                     FunctionRef<expr::Tensor(const Tensors&)> combine);
/// A tensor of `shape` that has `x` at `offsets`, which may be negative, and `fill` elsewhere.
expr::Tensor embed(const expr::Tensor& x, const Shape& shape, Dims offsets, const PrimExpr& fill);

/// A size divided into `parts` equal ones. `what` is the error if it does not divide.
Dim divide_evenly(Call& call, const Dim& size, const Dim& parts, std::string_view what);

}  // namespace tensorkiln::ops
