#include "ops/common.h"

#include <algorithm>
#include <limits>

#include "ops/dtype_codes.h"
#include "ops/registry.h"

namespace tensorkiln::ops {

int to_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorKind::value, "axis {} is out of range for {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes to_axes(std::span<const std::int64_t> axes, int rank) {
  Axes result;
  for (const std::int64_t axis : axes) {
    if (contains(result, to_axis(axis, rank))) fail(ErrorKind::value, "axis {} is given twice", axis);
    result.push_back(to_axis(axis, rank));
  }
  return result;
}

Axes axis_range(int first, int end) {
  Axes axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

bool contains(const Axes& axes, int axis) { return std::ranges::find(axes, axis) != axes.end(); }

std::vector<Dim> joined(Dims a, Dims b, Dims c) {
  std::vector<Dim> all;
  for (const Dims part : {a, b, c}) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Exprs with_index(Dims indices, int position, const PrimExpr& index) {
  Exprs result(indices.begin(), indices.end());
  result[position] = index;
  return result;
}

std::vector<Dim> reduce_axes(Dims extents) {
  std::vector<Dim> axes;
  for (const Dim& extent : extents) axes.push_back(expr::reduce_axis(extent));
  return axes;
}

const expr::Tensor& input_of_rank(const Call& call, std::size_t i, int rank) {
  if (call.input(i).rank() != rank) fail(ErrorKind::value, "{} must have {} axes", call.label(i), rank);
  return call.input(i);
}

const expr::Tensor& input_of_least_rank(const Call& call, std::size_t i, int rank) {
  if (call.input(i).rank() < rank) {
    fail(ErrorKind::value, "{} must have at least {} {}", call.label(i), rank, rank == 1 ? "axis" : "axes");
  }
  return call.input(i);
}

const expr::Tensor& input_of_shape(Call& call, std::size_t i, Dims shape) {
  const expr::Tensor& input = call.input(i);
  const std::string what = fmt::format("{} must have the shape {}", call.label(i), to_string(shape));
  if (input.shape().size() != shape.size()) fail(ErrorKind::value, "{}", what);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    call.shape_env.require_equal(shape[axis], input.shape()[axis], what);
  return input;
}

const expr::Tensor& float_input(const Call& call, std::size_t i, int least_rank) {
  if (!is_float(call.input(i).dtype()))
    fail(ErrorKind::type, "{} must be of a floating-point type", call.label(i));
  return input_of_least_rank(call, i, least_rank);
}

const expr::Tensor& integer_input(const Call& call, std::size_t i, int least_rank) {
  if (!is_integer(call.input(i).dtype()))
    fail(ErrorKind::type, "{} must be of an integer type", call.label(i));
  return input_of_least_rank(call, i, least_rank);
}

DType shared_dtype(const Call& call, std::size_t first, std::size_t end) {
  const DType dtype = call.input(first).dtype();
  for (std::size_t i = first; i < std::min(end, call.inputs().size()); ++i) {
    if (call.has_input(i) && call.input(i).dtype() != dtype) {
      fail(ErrorKind::type, "{} and {} must have the same dtype", call.label(first), call.label(i));
    }
  }
  return dtype;
}

bool has_elements(const Call& call, std::size_t i) {
  return call.has_input(i) && product(call.input(i).shape()) != 0;
}

DType dtype_attribute(const Call& call, std::string_view name, DType otherwise) {
  const std::int64_t code = call.integer(name, 0);
  return code == 0 ? otherwise : dtype_from_onnx(code);
}

std::int64_t positive_attribute(const Call& call, std::string_view name,
                                std::optional<std::int64_t> otherwise) {
  const std::int64_t value = call.integer(name, otherwise);
  if (value < 1) fail(ErrorKind::value, "the attribute '{}' is {}, expected at least 1", name, value);
  return value;
}

Dim as_size(Call& call, const Dim& value, std::string_view what) {
  call.shape_env.require_le(0, value, what);
  return call.shape_env.depends_on_data(value) ? max(value, 0) : value;
}

Shape as_shape(Call& call, Shape values, std::string_view what) {
  for (Dim& value : values) value = as_size(call, value, what);
  return values;
}

PrimExpr zero_like(const PrimExpr& x) { return expr::make_constant(x.dtype(), 0); }
PrimExpr truth(bool value) { return expr::make_constant(DType::bool_, value); }

PrimExpr only_where(const PrimExpr& condition, FunctionRef<PrimExpr()> inside, const PrimExpr& outside) {
  return condition.same_as(truth(false)) ? outside : if_then_else(condition, inside(), outside);
}

expr::Tensor map(const expr::Tensor& x, FunctionRef<PrimExpr(const PrimExpr&)> function, std::string name) {
  return expr::compute(x.shape(), [&](const Indices& i) { return function(x(i)); }, std::move(name));
}

expr::Tensor cast_to(DType dtype, const expr::Tensor& x) {
  return x.dtype() == dtype ? x : map(x, [&](const PrimExpr& v) { return cast(dtype, v); }, "cast");
}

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

Tensors delegate_all(Call& call, const std::string& type, Tensors inputs, Attributes attributes) {
  constexpr int newest = std::numeric_limits<int>::max();
  graph::Operator op{.definition = registry().find("", type, newest),
                     .version = newest,
                     .attributes = std::move(attributes)};
  TK_ASSERT(op.definition->compute != nullptr);
  for (const graph::Port& port : op.definition->outputs) op.outputs.push_back({.name = port.name});
  Call inner(op, std::move(inputs), call.shape_env, call.scope);
  return op.definition->compute(inner);
}

Tensors inputs_at(const Call& call, std::initializer_list<std::size_t> positions) {
  Tensors inputs;
  for (const std::size_t i : positions) inputs.push_back(call.optional_input(i));
  return inputs;
}

int indexed_axis(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = input_of_rank(call, 1, x.rank());
  const int axis = to_axis(call.integer("axis", 0), x.rank());
  for (int k = 0; k < x.rank(); ++k) {
    if (k != axis) call.shape_env.require_le(indices.shape()[k], x.shape()[k], "indices is larger than data");
  }
  return axis;
}

}  // namespace tensorkiln::ops
