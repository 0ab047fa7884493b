// Operators that make a tensor from constants, shapes or a few numbers.
#include <algorithm>

#include "ops/common.h"

namespace tensorkiln::ops {
namespace {

expr::Tensor constant(Call& call) {
  const std::string& name = expr::OriginScope::current();
  const auto list = [&](const auto& values, DType dtype) {
    return constant_of(values, {std::ssize(values)}, name, dtype);
  };
  if (call.has("value_string") || call.has("value_strings"))
    fail(ErrorKind::unsupported, "the element type string is not supported");
  if (call.has("value_int")) return filled({}, call.integer("value_int"));
  if (call.has("value_float"))
    return filled({}, expr::make_constant(DType::float32, call.real("value_float")));
  if (call.has("value_ints")) return list(call.integers("value_ints"), DType::int64);
  if (call.has("value_floats")) return list(call.reals("value_floats"), DType::float32);
  return expr::constant(call.tensor(call.has("sparse_value") ? "sparse_value" : "value"), name);
}

expr::Tensor constant_of_shape(Call& call) {
  const Shape shape = as_shape(call, call.values(0), "the shape has a negative size");
  if (!call.has("value")) return filled(shape, expr::make_constant(DType::float32, 0));
  const expr::Tensor value = expr::constant(call.tensor("value"), "value");
  if (product(value.shape()) != 1)
    fail(ErrorKind::value, "the attribute 'value' is {}, expected one element", value.type_str());
  return filled(shape, value(Indices(value.shape().size())));
}

expr::Tensor shape_of(Call& call) {
  const Shape& shape = call.input(0).shape();
  const auto position = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + std::ssize(shape) : axis, 0, std::ssize(shape));
  };
  Exprs sizes;
  const std::int64_t end = position(call.integer("end", std::ssize(shape)));
  for (std::int64_t axis = position(call.integer("start", 0)); axis < end; ++axis) {
    sizes.emplace_back(call.shape_env.simplify(shape[axis]));
  }
  return expr::from_elements({sizes.size()}, sizes, DType::int64, "shape");
}

/// (limit - start) / delta, rounded up.
Dim steps_within(Call& call, const PrimExpr& start, const PrimExpr& limit, const PrimExpr& delta) {
  if (is_float(delta.dtype())) {
    // In float32, a quotient just above a whole number would be rounded down to it.
    const auto precise = [](const PrimExpr& x) { return cast(DType::float64, x); };
    return call.shape_env.value(ceil((precise(limit) - precise(start)) / precise(delta)));
  }
  const PrimExpr distance = limit - start;
  const Dim *span = expr::as_index(distance), *step = expr::as_index(delta);
  if (span != nullptr && step != nullptr) {
    if (call.shape_env.known_le(0, *step)) return ceildiv(*span, *step);
    if (call.shape_env.known_le(*step, 0)) return ceildiv(-*span, -*step);
  }
  return call.shape_env.value(-apply(Op::floordiv, {-distance, delta}));
}

expr::Tensor range(Call& call) {
  const DType dtype = shared_dtype(call);
  if (is_complex(dtype)) fail(ErrorKind::type, "complex numbers have no order");
  const bool in_doubles =
      is_narrow_float(dtype) && dtype_attribute(call, "stash_type", dtype) == DType::float64;
  const DType wide = !is_float(dtype) ? DType::int64 : in_doubles ? DType::float64 : widen(dtype);
  const auto operand = [&](std::size_t i) {
    const PrimExpr value = call.scalar(i);
    const auto known = is_float(dtype) ? std::nullopt : call.shape_env.try_value(value);
    return known ? PrimExpr(*known) : cast(wide, value);
  };
  const PrimExpr start = operand(0), limit = operand(1), delta = operand(2);
  call.shape_env.require(call.shape_env.value(ne(delta, 0)), "delta is 0");
  const Dim length = steps_within(call, start, limit, delta);
  const auto element = [&](const Indices& i) { return cast(dtype, start + expr::cast(wide, i[0]) * delta); };
  return expr::compute({call.shape_env.simplify(max(length, 0))}, element, "range");
}

expr::Tensor one_hot(Call& call) {
  const expr::Tensor &indices = call.input(0), &values = input_of_shape(call, 2, Shape{2});
  const Dim depth = as_size(call, call.value(1), "depth is negative");
  const int axis = to_axis(call.integer("axis", -1), indices.rank() + 1);
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, depth);
  const auto element = [&](Indices i) {
    const Dim place = i[axis];
    i.erase(i.begin() + axis);
    const PrimExpr given = indices(i);
    const PrimExpr index =
        cast(DType::int64, given.dtype() == DType::uint64 ? minimum(given, Interval().high) : given);
    // In ONNX Runtime a negative index counts from the end before opset 11 too.
    return select(eq(index, place) | eq(index, place - depth), values(1), values(0));
  };
  return expr::compute(shape, element, "one_hot");
}

expr::Tensor eye_like(Call& call) {
  const expr::Tensor& x = input_of_rank(call, 0, 2);
  const DType dtype = dtype_attribute(call, "dtype", x.dtype());
  return expr::compute(
      x.shape(), [&](const Indices& i) { return cast(dtype, expr::eq(i[1] - i[0], call.integer("k", 0))); },
      "eye");
}

}  // namespace

void define_generators(Table& table) {
  table.add({"Constant", 1, "-> output",
             "sparse_value value value_float value_floats value_int value_ints value_string value_strings",
             "Strings only in a model file"},
            constant);
  table.add({"ConstantOfShape", 9, "input -> output", "value"}, constant_of_shape);
  table.add({"Shape", 1, "data -> shape", "end start"}, shape_of);
  table.add({"Size", 1, "data -> size"},
            [](Call& call) { return filled({}, product(call.input(0).shape())); });
  table.add({"Range", 11, "start limit delta -> output", "stash_type"}, range);
  table.add({"OneHot", 9, "indices depth values -> output", "axis"}, one_hot);
  table.add({"EyeLike", 9, "input -> output", "dtype k"}, eye_like);
}

}  // namespace tensorkiln::ops
