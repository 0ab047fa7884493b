// Functions that move elements and compute nothing. With data, most are views or copies and need no kernel.
#include <algorithm>

#include "frontends/array/common.h"
#include "frontends/array/subscript.h"
#include "ops/common.h"
#include "ops/views.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::array {
namespace {

using Kind = Subscript::Kind;

/// A symbolic size makes the result traced, even of a tensor with data.
bool needs_tracing(Request& request) {
  if (!request.is_traced() && !std::ranges::all_of(request.sizes, &Dim::is_constant))
    request.operands =
        trace(request.operands, [](const Tensors& tensors, graph::ShapeEnv&) { return tensors; });
  return request.is_traced();
}

expr::Tensor list_of(std::span<const Dim> sizes) {
  return expr::from_elements({sizes.size()}, Exprs(sizes.begin(), sizes.end()), DType::int64, "shape");
}

Tensor reshape_data(const Request& request) {
  const Tensor& x = request.tensor();
  Tensor result = (request.flag("copy") ? x.clone() : x).reshape(integers_of(request.sizes));
  if (!request.flag("copy", true) && impl_of(result).storage != impl_of(x).storage)
    fail(ErrorKind::value, "copy is false, but the strides {} allow no view of that shape",
         list_text(x.strides()));
  return result;
}

Operands reshape(Request& request) {
  if (!needs_tracing(request)) return {reshape_data(request)};
  return {request.trace([&](Call& call) {
    return use_operator(call, "Reshape", {call.input(0), list_of(request.sizes)}, {{"allowzero", true}});
  })};
}

Operands broadcast_to(Request& request) {
  if (!needs_tracing(request)) return {request.tensor().broadcast_to(integers_of(request.sizes))};
  return {request.trace([&](Call& call) {
    Shape shape;
    for (const Dim& size : request.sizes)
      shape.push_back(ops::as_size(call, size, "shape has a negative size"));
    return stretched(call, call.input(0), shape, "x");
  })};
}

Operands permuted(const Request& request, const ops::Axes& order) {
  if (std::ssize(order) != request.rank())
    fail(ErrorKind::value, "axes must name each of the {} axes", request.rank());
  if (!request.is_traced()) return {request.tensor().permute(Ints(order.begin(), order.end()))};
  return {request.trace([&](Call& call) { return ops::transpose(call.input(0), order); })};
}

Operands permute_dims(Request& request) {
  if (request.has("axes")) return permuted(request, ops::to_axes(request.integers("axes"), request.rank()));
  ops::Axes order = ops::axis_range(0, request.rank());
  std::ranges::reverse(order);
  return permuted(request, order);
}

Operands swapped(const Request& request, std::int64_t a, std::int64_t b) {
  ops::Axes order = ops::axis_range(0, request.rank());
  std::swap(order[ops::to_axis(a, request.rank())], order[ops::to_axis(b, request.rank())]);
  return permuted(request, order);
}

Operands swapaxes(Request& request) {
  return swapped(request, request.get<std::int64_t>("axis1", 0), request.get<std::int64_t>("axis2", 0));
}

Operands matrix_transpose(Request& request) {
  if (request.rank() < 2) fail(ErrorKind::value, "x must have at least 2 axes");
  return swapped(request, -1, -2);
}

Operands moveaxis(Request& request) {
  const ops::Axes from = ops::to_axes(request.integers("source"), request.rank()),
                  to = ops::to_axes(request.integers("destination"), request.rank());
  if (from.size() != to.size()) fail(ErrorKind::value, "source and destination differ in length");
  ops::Axes order(request.rank(), -1);
  for (std::size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < request.rank(); ++axis) {
    if (!ops::contains(from, axis)) *std::ranges::find(order, -1) = axis;
  }
  return permuted(request, order);
}

/// `x[:, item, :, item]`, with `count` items in all and that one at each of `positions`.
Operand select_at(const Operand& x, int count, const ops::Axes& positions, const Selector& item) {
  std::vector<Selector> items(count);
  for (const int position : positions) items[position] = item;
  return basic_subscript(x, items);
}

Operands expand_dims(Request& request) {
  const Ints axes = request.integers("axis", {0});
  const int rank = request.rank() + static_cast<int>(axes.size());
  return {select_at(request.operands[0], rank, ops::to_axes(axes, rank), {Kind::new_axis})};
}

Operands flip(Request& request) {
  return {select_at(request.operands[0], request.rank(), request.axes(), {.step = -1})};
}

Operands squeeze(Request& request) {
  const Shape shape = shape_of(request.operands[0]);
  ops::Axes axes = request.axes();
  if (!request.has("axis")) {
    if (!std::ranges::all_of(shape, &Dim::is_constant))
      fail(ErrorKind::value, "axis is needed, since a named size may be 1");
    std::erase_if(axes, [&](int axis) { return shape[axis] != 1; });
  }
  if (request.is_traced() && !axes.empty()) {
    return {request.trace([&](Call& call) {
      return use_operator(call, "Squeeze", call.inputs(), {{"axes", Ints(axes.begin(), axes.end())}});
    })};
  }
  for (const int axis : axes) {
    if (shape[axis] != 1) fail(ErrorKind::value, "axis {} must have the size 1", axis);
  }
  return {select_at(request.operands[0], request.rank(), axes, {Kind::index, 0})};
}

constexpr std::int64_t most_parts = 1 << 20;

std::int64_t count_of_parts(std::int64_t count) {
  if (count > most_parts)
    fail(ErrorKind::value, "there would be {} parts; the limit is {}", count, most_parts);
  return count;
}

Operands split(Request& request) {
  const int axis = request.axis(0);
  const Dim size = shape_of(request.operands[0])[axis];
  std::vector<Dim> cuts(request.sizes.begin(), request.sizes.end());
  needs_tracing(request);
  Operand x = request.operands[0];
  if (request.has("sections")) {
    const std::int64_t sections = count_of_parts(request.get<std::int64_t>("sections", 0));
    const std::string what = fmt::format("axis {} does not split into {} equal parts", axis, sections);
    if (sections < 1 || (size.is_constant() && size.value() % sections != 0))
      fail(ErrorKind::value, "{}", what);
    const Dim length = floordiv(size, sections);
    if (!size.is_constant()) {
      Operands parts;
      for (std::int64_t k = 0; k < sections; ++k) {
        parts.push_back(request.trace([&](Call& call) {
          return ops::slice_axis(call.input(0), axis, k * length,
                                 ops::divide_evenly(call, size, sections, what));
        }));
      }
      return parts;
    }
    for (std::int64_t k = 1; k < sections; ++k) cuts.push_back(k * length);
  }
  Operands parts;
  for (std::size_t k = 0; k <= cuts.size(); ++k) {
    parts.push_back(slice_along(x, axis, k > 0 ? std::optional(cuts[k - 1]) : std::nullopt,
                                k < cuts.size() ? std::optional(cuts[k]) : std::nullopt));
  }
  return parts;
}

Operands unstack(Request& request) {
  const int axis = request.axis(0);
  const Dim size = shape_of(request.operands[0])[axis];
  if (!size.is_constant()) fail(ErrorKind::value, "the size of axis {} must be known", axis);
  Operands parts;
  for (std::int64_t k = 0; k < count_of_parts(size.value()); ++k)
    parts.push_back(select_at(request.operands[0], axis + 1, {axis}, {Kind::index, k}));
  return parts;
}

/// The parts, end to end. The operands that they were made from stay, for errors.
Operands join_parts(const Request& request, Operands parts, int axis) {
  const DType dtype = promote(parts);
  settle(parts, dtype);
  if (request.is_traced()) {
    Request joining = request;
    joining.operands = std::move(parts);
    return {joining.trace([&](Call& call) { return ops::concat(call, inputs_as(call, dtype), axis); })};
  }
  Ints shape(parts[0].tensor().shape().begin(), parts[0].tensor().shape().end());
  Dim length = 0;
  for (const Operand& part : parts) {
    if (rank_of(part) != std::ssize(shape)) fail(ErrorKind::value, "the parts differ in rank");
    shape[axis] = part.tensor().size(axis);
    if (!std::ranges::equal(shape, part.tensor().shape()))
      fail(ErrorKind::value, "the parts differ in shape");
    length = length + shape[axis];
  }
  shape[axis] = length.value();
  const Tensor result = empty(shape, dtype, device_of(request.operands));
  std::int64_t start = 0;
  for (const Operand& part : parts) {
    const std::int64_t first = std::exchange(start, start + part.tensor().size(axis));
    result.slice(axis, first, start).copy_from(part.tensor());
  }
  return {result};
}

Operands concat(Request& request) {
  if (request.has("axis")) return join_parts(request, request.operands, request.axis(0));
  Operands parts;
  for (const Operand& operand : request.operands) parts.push_back(flattened(operand));
  return join_parts(request, std::move(parts), 0);
}

Operands stack(Request& request) {
  const int axis = ops::to_axis(request.get<std::int64_t>("axis", 0), request.rank() + 1);
  settle(request.operands, promote(request.operands));
  Operands parts;
  for (const Operand& operand : request.operands) {
    if (rank_of(operand) != request.rank()) fail(ErrorKind::value, "the parts differ in rank");
    parts.push_back(select_at(operand, axis + 1, {axis}, {Kind::new_axis}));
  }
  return join_parts(request, std::move(parts), axis);
}

Operands call_take(Request& request) {
  // An empty list has no dtype of its own.
  if (Operand& indices = request.operands[1]; product(shape_of(indices)) == 0)
    indices = cast(indices, DType::int64);
  if (!request.has("axis")) request.operands[0] = flattened(request.operands[0]);
  return {request.compute({{"axis", request.axis(0)}})};
}

expr::Tensor take(Call& call) { return use_operator(call, "Gather", call.inputs(), call.attributes()); }

expr::Tensor take_along_axis(Call& call) {
  const expr::Tensor &x = call.input(0), &indices = ops::input_of_rank(call, 1, x.rank());
  const auto axis = static_cast<int>(call.integer("axis"));
  const Shape others = ops::broadcast_shapes(call, with(x.shape(), axis, 1), with(indices.shape(), axis, 1));
  const auto whole = [&](const expr::Tensor& part) {
    return stretched(call, part, with(others, axis, part.shape()[axis]), "an operand");
  };
  return use_operator(call, "GatherElements", {whole(x), whole(indices)}, call.attributes());
}

Operands astype(Request& request) {
  const Operand& x = request.operands[0];
  const DType dtype = dtype_from_name(request.get<std::string>("dtype", ""));
  if (is_complex(dtype_of_operand(x)) && !is_complex(dtype)) {
    if (dtype == DType::bool_) return detail::call_function("not_equal", {x, 0}, {}, {});
    fail(ErrorKind::type, "a cast to {} would drop the imaginary part; cast real(x) if that is meant",
         dtype_name(dtype));
  }
  if (request.is_traced()) return {cast(x, dtype)};
  return {request.tensor().to(dtype, {.copy = request.flag("copy", true)})};
}

/// The last step of `x += y`. A traced result cannot be written anywhere, so it takes the place of `x`.
Operands update(Request& request) {
  const Operand &x = request.operands[0], &result = request.operands[1];
  const DType dtype = dtype_of_operand(x);
  if (!keeps_kind(dtype_of_operand(result), dtype))
    fail(ErrorKind::type, "an operator in place cannot change the kind of dtype");
  const auto may_agree = [](const Dim& a, const Dim& b) {
    return a == b || (!a.is_constant() && !b.is_constant());
  };
  if (!std::ranges::equal(shape_of(x), shape_of(result), may_agree))
    fail(ErrorKind::value, "an operator in place cannot change the shape");
  if (request.is_traced()) return {cast(result, dtype)};
  x.tensor().copy_from(result.tensor());
  return {x};
}

}  // namespace

void define_manipulation(FunctionTable& table) {
  table.add("astype", "x", astype);
  table.add("broadcast_to", "x", broadcast_to);
  table.add("concat", "arrays*", concat);
  table.add("expand_dims", "x", expand_dims);
  table.add("flip", "x", flip);
  table.add("matrix_transpose", "x", matrix_transpose);
  table.add("moveaxis", "x", moveaxis);
  table.add("permute_dims", "x", permute_dims);
  table.add("reshape", "x", reshape);
  table.add("split", "x", split);
  table.add("squeeze", "x", squeeze);
  table.add("stack", "arrays*", stack);
  table.add("swapaxes", "x", swapaxes);
  table.add("take", "x indices", call_take, "axis", take);
  table.add("take_along_axis", "x indices", call_take, "axis", take_along_axis);
  table.add("unstack", "x", unstack);
  table.add("update", "target result", update);
}

}  // namespace tensorkiln::array
