// Activations, and products with a transpose, a factor or an activation attached.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/contraction.h"
#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops::microsoft {
namespace {

expr::Tensor gelu(Call& call, const std::string& approximate) {
  const DType dtype = shared_dtype(call);
  float_input(call, 0);
  return cast_to(dtype,
                 delegate(call, "Gelu", {wide_sum(call, call.inputs())}, {{"approximate", approximate}}));
}

/// Applies the operator that the attribute `activation` names, if any. Its parameters are given in order.
expr::Tensor activate(Call& call, const expr::Tensor& x, const std::vector<double>& parameters) {
  if (!call.has("activation")) return x;
  const std::string type(
      call.choice("activation", {"Relu", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Selu",
                                 "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}));
  Tensors inputs = {x};
  Attributes attributes;
  const std::array names = {"alpha", type == "Selu" ? "gamma" : "beta"};
  if (parameters.size() > names.size()) fail(ErrorKind::value, "the activation has too many parameters");
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (type == "Clip") {
      inputs.push_back(filled({}, expr::make_constant(x.dtype(), parameters[i])));
    } else if (!std::isnan(parameters[i])) {
      attributes.emplace(names[i], parameters[i]);
    }
  }
  return delegate(call, type, inputs, attributes);
}

expr::Tensor fused_conv(Call& call) {
  const DType dtype = shared_dtype(call);
  const expr::Tensor y = delegate(call, "Conv", inputs_at(call, {0, 1, 2}), call.attributes());
  const expr::Tensor sum = call.has_input(3) ? wide_sum(call, {y, input_of_shape(call, 3, y.shape())}) : y;
  return cast_to(dtype, activate(call, sum, call.reals("activation_params")));
}

expr::Tensor fused_gemm(Call& call) {
  input_of_rank(call, 0, 2);
  const double absent = std::numeric_limits<double>::quiet_NaN();
  return activate(call, delegate(call, "Gemm", call.inputs(), call.attributes()),
                  {call.real("activation_alpha", absent),
                   call.real("activation_beta", call.real("activation_gamma", absent))});
}

expr::Tensor fused_matmul(Call& call) {
  const DType dtype = shared_dtype(call);
  const auto oriented = [&](std::size_t input, const std::string& letter) {
    const expr::Tensor& x = float_input(call, input);
    if (x.rank() < 2) return x;
    Axes order = axis_range(0, x.rank());
    if (call.flag("transBatch" + letter)) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (call.flag("trans" + letter)) std::swap(order.end()[-2], order.back());
    return transpose(x, order);
  };
  const auto scaled = [&](const PrimExpr& sum) { return cast(dtype, sum * call.real("alpha", 1)); };
  return map(matmul(call, oriented(0, "A"), oriented(1, "B")), scaled, "y");
}

}  // namespace

void define_fused(Table& table) {
  const auto exact_gelu = [](Call& call) { return gelu(call, "none"); };
  table.add(row("Gelu", "X -> Y"), exact_gelu);
  table.add(row("BiasGelu", "A B -> C"), exact_gelu);
  table.add(row("FastGelu", "X bias? -> Y"), [](Call& call) { return gelu(call, "tanh"); });
  table.add(row("QuickGelu", "X -> Y", "alpha"), [](Call& call) {
    return delegate(call, "Swish", {float_input(call, 0)}, {{"alpha", call.real("alpha", 1.702F)}});
  });
  table.add(row("FusedConv", "X W B? Z? -> Y",
                "activation activation_params auto_pad dilations group kernel_shape pads strides"),
            fused_conv);
  table.add(row("FusedGemm", "A B C? -> Y",
                "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"),
            fused_gemm);
  table.add(row("FusedMatMul", "A B -> Y", "alpha transA transB transBatchA transBatchB"), fused_matmul);
}

}  // namespace tensorkiln::ops::microsoft
