// Random numbers. A precompiled kernel draws standard ones, and expressions shape them.
#include "expr/operation.h"
#include "ops/softmax.h"
#include "tensor/scalar_cast.h"

namespace tensorkiln::ops {
namespace {

expr::Tensor draw(const Call& call, std::string kernel, Tensors operands, expr::TensorType type) {
  expr::HostCall action{.name = std::move(kernel), .is_random = true};
  if (call.has("seed")) {
    // Dropout's seed is an integer, and that of the other operators a float.
    const auto* whole = call.attributes().find("seed")->second.get_if<std::int64_t>();
    action.attributes["seed"] = whole != nullptr ? *whole : saturate<std::int64_t>(call.real("seed"));
  }
  return expr::host_call(std::move(action), std::move(operands), {std::move(type)})[0];
}

/// Float64 in [0, 1).
expr::Tensor uniforms(const Call& call, const Shape& shape) {
  return draw(call, "random_uniform", {}, {DType::float64, shape});
}

expr::TensorType result_type(Call& call) {
  expr::TensorType type = {DType::float32, {}};
  if (call.has_input(0)) {
    type = {call.input(0).dtype(), call.input(0).shape()};
  } else {
    call.require_attribute("shape");
    for (const std::int64_t size : call.integers("shape"))
      type.shape.push_back(as_size(call, size, "shape has a negative size"));
  }
  type.dtype = dtype_attribute(call, "dtype", type.dtype);
  if (!is_float(type.dtype))
    fail(ErrorKind::type, "the result would be {}, expected a floating-point type", dtype_name(type.dtype));
  return type;
}

expr::Tensor random_uniform(Call& call) {
  const expr::TensorType type = result_type(call);
  const double low = call.real("low", 0), high = call.real("high", 1);
  const auto scaled = [&](const PrimExpr& u) {
    // Rounding may reach `high`, which is not in the range.
    const PrimExpr value = cast(type.dtype, u * (high - low) + low);
    return select(eq(value, expr::make_constant(type.dtype, high)), expr::make_constant(type.dtype, low),
                  value);
  };
  return map(uniforms(call, type.shape), scaled, "uniform");
}

expr::Tensor random_normal(Call& call) {
  const expr::TensorType type = result_type(call);
  return map(
      draw(call, "random_normal", {}, {DType::float64, type.shape}),
      [&](const PrimExpr& z) { return cast(type.dtype, z * call.real("scale", 1) + call.real("mean", 0)); },
      "normal");
}

expr::Tensor bernoulli(Call& call) {
  const expr::Tensor &p = float_input(call, 0), u = uniforms(call, p.shape());
  const DType dtype = dtype_attribute(call, "dtype", p.dtype());
  return expr::compute(
      p.shape(), [&](const Indices& i) { return cast(dtype, lt(u(i), cast(DType::float64, p(i)))); },
      "drawn");
}

expr::Tensor multinomial(Call& call) {
  float_input(call, 0);
  const expr::Tensor logits = cast_to(DType::float64, input_of_rank(call, 0, 2));
  const Shape shape = {logits.shape()[0], positive_attribute(call, "sample_size", 1)};
  return cast_to(dtype_attribute(call, "dtype", DType::int32),
                 draw(call, "random_classes", {Softmax(logits, {1}).exponentials}, {DType::int64, shape}));
}

Tensors dropout(Call& call) {
  const expr::Tensor& x = call.input(0);
  const DType mask_type = call.version() < 10 ? x.dtype() : DType::bool_;
  // Before opset 12 a model cannot ask for training, except by `is_test`, which runtimes take to be set.
  const PrimExpr trains = call.has_input(2) ? cast(DType::bool_, call.scalar(2)) : truth(false);
  const PrimExpr ratio = select(trains, call.has_input(1) ? cast(DType::float64, call.scalar(1)) : 0.5, 0.0);
  if (ratio.same_as(0.0)) return {x, filled(x.shape(), expr::make_constant(mask_type, 1))};

  call.shape_env.require(call.shape_env.value(in_range(ratio, 0, 1)), "ratio must be at least 0 and below 1");
  const expr::Tensor mask =
      map(uniforms(call, x.shape()), [&](const PrimExpr& u) { return ge(u, ratio); }, "mask");
  const DType wide = widen(float_input(call, 0).dtype());
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), widen(x(i)) * cast(wide, mask(i)) * cast(wide, 1 / (1 - ratio)));
  };
  return {expr::compute(x.shape(), element, "dropped"), mask};
}

}  // namespace

void define_random(Table& table) {
  table.add({"Bernoulli", 15, "input -> output", "dtype seed"}, bernoulli);
  table.add({"Dropout", 1, "data ratio? training_mode? -> output mask?", "is_test ratio seed"}, dropout);
  table.add({"Multinomial", 7, "input -> output", "dtype sample_size seed"}, multinomial);
  table.add({"RandomNormal", 1, "-> output", "dtype mean scale seed shape"}, random_normal);
  table.add({"RandomNormalLike", 1, "input -> output", "dtype mean scale seed"}, random_normal);
  table.add({"RandomUniform", 1, "-> output", "dtype high low seed shape"}, random_uniform);
  table.add({.type = "RandomUniformLike",
             .since = 1,
             .ports = "input -> output",
             .attributes = "dtype high low seed",
             .typed_input = 0},
            random_uniform);
}

}  // namespace tensorkiln::ops
