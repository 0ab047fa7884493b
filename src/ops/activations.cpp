// Activation functions. Each propagates NaN, unless its specification defines it by a comparison that NaN
// fails.
#include "ops/activations.h"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "ops/common.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

using Activation = PrimExpr (*)(const Call& call, const PrimExpr& x);

PrimExpr swish(const Call& call, const PrimExpr& x) { return x * sigmoid(x * call.real("alpha", 1)); }

PrimExpr selu(const Call& call, const PrimExpr& x) {
  return select(gt(x, 0), x, expm1(x) * call.real("alpha", 1.67326319F)) * call.real("gamma", 1.05070102F);
}

PrimExpr celu(const Call& call, const PrimExpr& x) {
  const double alpha = call.real("alpha", 1);
  return select(gt(x, 0), x, expm1(x / alpha) * alpha);
}

PrimExpr shrink(const Call& call, const PrimExpr& given) {
  const bool whole = !is_float(given.dtype());
  const PrimExpr x = whole ? cast(DType::float64, given) : given;
  const double bias = call.real("bias", 0), threshold = call.real("lambd", 0.5);
  // With an integer input and a whole bias, the arithmetic stays in integers, so it is exact and wraps.
  const PrimExpr base = whole && bias == std::trunc(bias) ? cast(DType::int64, given) : x;
  const PrimExpr shift = expr::make_constant(base.dtype(), bias);
  return select(lt(x, -threshold), base + shift, select(gt(x, threshold), base - shift, 0));
}

PrimExpr gelu(const Call& call, const PrimExpr& x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
  return x * 0.5 *
         ((exact ? erf(x * (1 / sqrt2)) : tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi))) + 1);
}

/// Its slope at 0 is 0, as in PyTorch and JAX.
expr::Tensor relu(Call& call) {
  const expr::Tensor& x = call.input(0);
  const expr::Tensor y = map(x, [](const PrimExpr& v) { return cast(v.dtype(), maximum(widen(v), 0)); }, "y");
  return expr::differentiated_as(y, select(le(y->body(), 0), 0, x(y->axes())));
}

expr::Tensor prelu(Call& call) {
  const DType dtype = shared_dtype(call);
  const expr::Tensor& x = call.input(0);
  expr::Tensor slope = call.input(1);
  if (call.version() < 7 && slope.rank() == 1 && x.rank() > 2) {
    // Early opsets have one slope for each channel, and no broadcasting.
    slope = reshape(call, slope, joined(slope.shape(), Shape(x.rank() - 2, 1)));
  }
  return zip(
      call, {x, slope}, [&](const Exprs& v) { return cast(dtype, leaky_relu(widen(v[0]), widen(v[1]))); },
      "y");
}

expr::Tensor clip(Call& call) {
  const DType dtype = shared_dtype(call);
  // An omitted bound is the dtype's finite extreme. As in ONNX Runtime, a NaN bound is ignored.
  const auto limit = [&](const PrimExpr& x, Op op, std::size_t input) {
    const double sign = op == Op::max ? -1 : 1;
    if (!call.has_input(input)) {
      if (dtype != DType::float32 && dtype != DType::float64) return x;
      return apply(op, {x, sign * (dtype == DType::float32 ? FLT_MAX : DBL_MAX)});
    }
    const PrimExpr bound = call.scalar(input);
    return apply(op, {x, select(is_nan(bound),
                                sign < 0 ? expr::lowest_value(dtype) : expr::highest_value(dtype), bound)});
  };
  const auto limited = [&](const PrimExpr& x) {
    if (call.version() < 11)
      return minimum(maximum(x, call.real("min", -FLT_MAX)), call.real("max", FLT_MAX));
    return limit(limit(x, Op::max, 1), Op::min, 2);
  };
  return map(call.input(0), limited, "y");
}

/// A gated linear unit: activation(A) * B.
expr::Tensor gated(Call& call, Activation activation) {
  const DType dtype = shared_dtype(call);
  const expr::Tensor &gate = call.input(0), &value = input_of_shape(call, 1, gate.shape());
  const auto element = [&](const Indices& i) {
    return cast(dtype, activation(call, widen(gate(i))) * widen(value(i)));
  };
  return expr::compute(gate.shape(), element, "y");
}

}  // namespace

void define_activations(Table& table) {
  const auto add = [&](const Row& row, Activation activation) {
    table.add(row, [activation](Call& call) {
      return map(
          call.input(0), [&](const PrimExpr& x) { return cast(x.dtype(), activation(call, widen(x))); }, "y");
    });
  };
  using X = const PrimExpr&;
  add({"Celu", 12, "X -> Y", "alpha"}, celu);
  add({"Elu", 1, "X -> Y", "alpha"}, [](const Call& call, X x) { return elu(x, call.real("alpha", 1)); });
  add({"Gelu", 20, "X -> Y", "approximate"}, gelu);
  add({"HardSigmoid", 1, "X -> Y", "alpha beta"}, [](const Call& call, X x) {
    return hard_sigmoid(x, call.real("alpha", 0.2F), call.real("beta", 0.5));
  });
  add({"HardSwish", 14, "X -> Y"}, [](const Call&, X x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
  add({"LeakyRelu", 1, "X -> Y", "alpha"},
      [](const Call& call, X x) { return leaky_relu(x, call.real("alpha", 0.01F)); });
  add({"Mish", 18, "X -> Y"}, [](const Call&, X x) { return x * tanh(softplus(x)); });
  table.add({"Relu", 1, "X -> Y"}, relu);
  add({"Selu", 6, "X -> Y", "alpha gamma"}, selu);
  add({"Shrink", 9, "input -> output", "bias lambd"}, shrink);
  add({"Softplus", 1, "X -> Y"}, [](const Call&, X x) { return softplus(x); });
  add({"Softsign", 1, "input -> output"}, [](const Call&, X x) { return softsign(x); });
  add({"Swish", 24, "X -> Y", "alpha"}, swish);
  add({"ThresholdedRelu", 1, "X -> Y", "alpha"},
      [](const Call& call, X x) { return thresholded_relu(x, call.real("alpha", 1)); });
  table.add({"PRelu", 1, "X slope -> Y"}, prelu);
  table.add({"Clip", 1, "input -> output", "max min"}, clip);
  table.add({"Clip", 11, "input min? max? -> output"}, clip);
  table.add({"GeGLU", 29, "A B -> Y", "approximate"}, [](Call& call) { return gated(call, gelu); });
  table.add({"SwiGLU", 28, "A B -> Y", "alpha"}, [](Call& call) { return gated(call, swish); });
}

}  // namespace tensorkiln::ops
