#include "frontends/array/common.h"

#include <algorithm>

#include "ops/common.h"
#include "ops/views.h"

namespace tensorkiln::array {

Operand invoke(std::string_view name, Operands operands, const Attributes& options,
               std::span<const Dim> sizes) {
  return detail::call_function(name, std::move(operands), options, sizes)[0];
}

Operand reshaped(const Operand& x, const Shape& shape) { return invoke("reshape", {x}, {}, shape); }
Operand flattened(const Operand& x) { return reshaped(x, {product(shape_of(x))}); }
Operand copy_of(const Operand& x) { return x.is_traced() ? x : Operand(x.tensor().clone()); }

Tensor around_axis(const Tensor& x, int axis) {
  const Shape shape = shape_of(x);
  const ops::Dims sizes = shape;
  return x.reshape(
      {product(sizes.first(axis)).value(), x.size(axis), product(sizes.subspan(axis + 1)).value()});
}

Operand along_axis(const Request& request, Operands operands, int axis, Attributes attributes) {
  const bool is_traced = std::ranges::any_of(operands, &Operand::is_traced);
  attributes["axis"] = is_traced ? axis : 1;
  if (is_traced) return request.on(std::move(operands)).compute(attributes);
  const Shape shape = shape_of(operands[0]);
  operands[0] = around_axis(operands[0].tensor(), axis);
  const Tensor lines = request.on(std::move(operands)).compute(attributes).tensor();
  return lines.reshape(integers_of(with(shape, axis, lines.size(1))));
}

Ints integers_of(std::span<const Dim> sizes) {
  Ints integers;
  for (const Dim& size : sizes) integers.push_back(size.value());
  return integers;
}

Operand size_operand(const Dim& size) {
  if (size.is_constant()) return size.value();
  return std::move(
             trace({}, [&](const Tensors&, graph::ShapeEnv&) { return Tensors{ops::filled({}, size)}; })[0])
      .weak();
}

Operand guarded(const Operand& x, std::vector<Guard> guards) {
  std::erase_if(guards, [](const Guard& guard) { return guard.condition == 1; });
  for (const Guard& guard : guards) {
    if (guard.condition == 0) fail(guard.kind, "{}", to_text(guard.message));
  }
  if (guards.empty()) return x;
  return trace(std::span(&x, 1), [&](const Tensors& tensors, graph::ShapeEnv& sizes) {
    for (const Guard& guard : guards) sizes.require(guard);
    return tensors;
  })[0];
}

bool broadcast_into(Ints& shape, IntList other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  const std::span last = std::span(shape).last(other.size());
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    if (last[axis] == 1) last[axis] = other[axis];
    if (other[axis] != last[axis] && other[axis] != 1) return false;
  }
  return true;
}

PrimExpr integer_scalar(const Call& call, std::size_t i) {
  if (!is_integer(call.input(i).dtype()) || call.input(i).rank() != 0)
    fail(ErrorKind::type, "{} must be an integer", call.label(i));
  const PrimExpr value = call.scalar(i);
  return cast(DType::int64, value.dtype() == DType::uint64 ? minimum(value, Interval().high) : value);
}

expr::Tensor stretched(Call& call, const expr::Tensor& x, const Shape& shape, std::string_view name) {
  ops::require_broadcasts(call, x.shape(), shape, name);
  return ops::view(
      x, shape, [&](const expr::Indices& i) { return ops::broadcast_indices(call, x.shape(), shape, i); },
      "broadcast");
}

PrimExpr diagonal_offset(const Call& call, std::size_t i) {
  constexpr std::int64_t far = 1LL << 60;
  PrimExpr offset = integer_scalar(call, i);
  const Dim* const known = expr::as_index(offset);
  return known != nullptr && known->is_constant() ? std::clamp(known->value(), -far, far) : offset;
}

}  // namespace tensorkiln::array
