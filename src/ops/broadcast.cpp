#include "ops/broadcast.h"

namespace tensorkiln::ops {

Shape broadcast_shapes(Call& call, Dims a, Dims b, std::string_view what) {
  Shape shape(std::max(a.size(), b.size()));
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    const auto size_in = [&](Dims dims) { return back <= dims.size() ? dims[dims.size() - back] : Dim(1); };
    shape[shape.size() - back] = call.shape_env.broadcast(size_in(a), size_in(b), what);
  }
  return shape;
}

void require_broadcasts(Call& call, Dims from, Dims shape, std::string_view name) {
  const std::string what = fmt::format("{} does not broadcast to {}", name, to_string(shape));
  if (from.size() > shape.size()) fail(ErrorKind::value, "{}", what);
  const Dims to = shape.last(from.size());
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    call.shape_env.require_equal(to[axis], call.shape_env.broadcast(to[axis], from[axis], what), what);
  }
}

const expr::Tensor& input_broadcast_to(Call& call, std::size_t i, Dims shape) {
  require_broadcasts(call, call.input(i).shape(), shape, call.label(i));
  return call.input(i);
}

Indices broadcast_indices(const Call& call, Dims from, Dims to, Dims indices) {
  const std::size_t skipped = to.size() - from.size();
  Indices result;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    const Dim& index = indices[skipped + axis];
    const bool whole = call.shape_env.known_equal(from[axis], to[skipped + axis]);
    result.push_back(whole ? index : index * call.shape_env.simplify(is_less_equal(2, from[axis])));
  }
  return result;
}

PrimExpr read_broadcast(const Call& call, const expr::Tensor& x, Dims to, Dims indices) {
  return x(broadcast_indices(call, x.shape(), to, indices));
}

expr::Tensor zip(Call& call, const Tensors& tensors, FunctionRef<PrimExpr(const Exprs&)> function,
                 std::string name) {
  Shape shape;
  for (const expr::Tensor& tensor : tensors) shape = broadcast_shapes(call, shape, tensor.shape());
  const auto element = [&](const Indices& i) {
    Exprs operands;
    for (const expr::Tensor& tensor : tensors) operands.push_back(read_broadcast(call, tensor, shape, i));
    return function(operands);
  };
  return expr::compute(shape, element, std::move(name));
}

}  // namespace tensorkiln::ops
