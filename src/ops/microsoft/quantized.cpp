// Operators on 8-bit tensors. Products are taken in integers; the others dequantise, compute and quantise.
#include <algorithm>

#include "ops/microsoft/microsoft.h"
#include "ops/recurrent.h"

namespace tensorkiln::ops::microsoft {
namespace {

/// Dequantises input `i`, whose scale and zero point are the next two inputs.
expr::Tensor real_input(Call& call, std::size_t i) {
  return delegate(call, "DequantizeLinear", {call.input(i), call.input(i + 1), call.optional_input(i + 2)});
}

/// Quantises `y` with input `scale` and the zero point after it. With no zero point, the result has the dtype
/// of input 0.
expr::Tensor quantized(Call& call, const expr::Tensor& y, std::size_t scale) {
  const expr::Tensor zero_point = call.has_input(scale + 1)
                                      ? call.input(scale + 1)
                                      : filled({}, expr::make_constant(call.input(0).dtype(), 0));
  return delegate(call, "QuantizeLinear", {y, call.input(scale), zero_point});
}

expr::Tensor pool(Call& call, const std::string& type) {
  const int last = input_of_least_rank(call, 0, 3).rank() - 1,
            channels = call.flag("channels_last") ? last : 1;
  const expr::Tensor y =
      delegate(call, type, {move_axis(real_input(call, 0), channels, 1)}, call.attributes());
  return quantized(call, move_axis(y, 1, channels), 3);
}

expr::Tensor softmax(Call& call) {
  const expr::Tensor x = real_input(call, 0);
  const int axis = to_axis(call.integer("axis", -1), x.rank());
  const Dims shape = x.shape();
  const Shape rows = call.integer("opset") >= 13
                         ? x.shape()
                         : joined(shape.first(axis), Shape{product(shape.subspan(axis))});
  return quantized(
      call, reshape(call, delegate(call, "Softmax", {reshape(call, x, rows)}, {{"axis", axis}}), x.shape()),
      3);
}

expr::Tensor concatenate(Call& call) {
  Tensors parts;
  if (call.inputs().size() % 3 != 2) fail(ErrorKind::value, "each part must have a scale and a zero point");
  for (std::size_t i = 2; i < call.inputs().size(); i += 3) parts.push_back(real_input(call, i));
  return quantized(call, delegate(call, "Concat", parts, call.attributes()), 0);
}

expr::Tensor scale_sums(Call& call, const expr::Tensor& sums, const expr::Tensor& a_scale,
                        const expr::Tensor& b_scale, double alpha = 1) {
  const auto single = [](const PrimExpr& x) { return cast(DType::float32, x); };
  const expr::Tensor factor = zip(
      call, {a_scale, b_scale}, [&](const Exprs& s) { return single(s[0]) * alpha * single(s[1]); },
      "factor");
  require_broadcasts(call, factor.shape(), sums.shape(), "the scales");
  return zip(call, {sums, factor}, [&](const Exprs& v) { return single(v[0]) * v[1]; }, "scaled");
}

expr::Tensor gemm(Call& call) {
  const auto oriented = [&](std::size_t input, std::string_view attribute) {
    return transpose(input_of_rank(call, input, 2), call.flag(attribute) ? Axes{1, 0} : Axes{0, 1});
  };
  const expr::Tensor product = delegate(
      call, "MatMulInteger", {oriented(0, "transA"), oriented(3, "transB"), call.input(2), call.input(5)});
  const expr::Tensor sums =
      call.has_input(6) ? wide_sum(call, {product, input_broadcast_to(call, 6, product.shape())}) : product;
  const expr::Tensor y = scale_sums(call, sums, call.input(1), call.input(4), call.real("alpha", 1));
  return call.has_input(7) ? quantized(call, y, 7) : y;
}

expr::Tensor dynamic_quantize_matmul(Call& call) {
  const Tensors a = delegate_all(call, "DynamicQuantizeLinear", {call.input(0)});
  const expr::Tensor product =
      scaled_product(call, a[0], call.input(1), {a[1], call.input(2), a[2], call.optional_input(3)});
  return cast_to(call.input(0).dtype(), wide_sum(call, {product, call.optional_input(4)}));
}

expr::Tensor matmul_integer_to_float(Call& call) {
  const expr::Tensor product =
      scaled_product(call, call.input(0), call.input(1), inputs_at(call, {2, 3, 4, 5}));
  return cast_to(float_input(call, 2).dtype(), wide_sum(call, {product, call.optional_input(6)}));
}

/// Weights of [directions, inputs, gates × hidden], with a scale for each direction or for each of its
/// columns.
expr::Tensor lstm_weights(Call& call, std::size_t input, std::size_t scale) {
  const expr::Tensor& stored = input_of_rank(call, input, 3);
  const Shape& s = stored.shape();
  const auto parameter = [&](std::size_t k, const Indices& i) {
    return cast(DType::float32, call.input(k).rank() == 2
                                    ? input_of_shape(call, k, Shape{s[0], s[2]})(i[0], i[1])
                                    : input_of_shape(call, k, Shape{s[0]})(i[0]));
  };
  const auto element = [&](const Indices& i) {
    return (cast(DType::float32, stored(i[0], i[2], i[1])) - parameter(scale + 1, i)) * parameter(scale, i);
  };
  return expr::compute({s[0], s[2], s[1]}, element, "dequantized");
}

Tensors dynamic_quantize_lstm(Call& call) {
  if (call.input(0).dtype() != DType::float32) fail(ErrorKind::type, "X must be float32");
  const auto rounded = [&](const expr::Tensor& x) {
    return delegate(call, "DequantizeLinear", delegate_all(call, "DynamicQuantizeLinear", {x}));
  };
  return lstm(call, {lstm_weights(call, 1, 8), lstm_weights(call, 2, 10), rounded});
}

}  // namespace

expr::Tensor scaled_product(Call& call, const expr::Tensor& a, const expr::Tensor& b,
                            const Tensors& parameters) {
  return scale_sums(call, delegate(call, "MatMulInteger", {a, b, parameters[2], parameters[3]}),
                    parameters[0], parameters[1]);
}

void define_quantized(Table& table) {
  const auto as_standard = [&](const char* type, std::string_view ports) {
    table.add(row(type, ports, "axis"),
              [type](Call& call) { return delegate(call, type, call.inputs(), call.attributes()); });
  };
  as_standard("QuantizeLinear", "x y_scale y_zero_point? -> y");
  as_standard("DequantizeLinear", "x x_scale x_zero_point? -> y");

  const auto unary = [&](const std::string& type, std::string_view attributes) {
    table.add(row("QLinear" + type, "X X_scale X_zero_point? Y_scale Y_zero_point? -> Y", attributes),
              [type](Call& call) {
                return quantized(call, delegate(call, type, {real_input(call, 0)}, call.attributes()), 3);
              });
  };
  unary("Sigmoid", "");
  unary("LeakyRelu", "alpha");
  for (const std::string type : {"Add", "Mul"}) {
    table.add(
        row("QLinear" + type, "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point? -> C"),
        [type](Call& call) {
          return quantized(call, delegate(call, type, {real_input(call, 0), real_input(call, 3)}), 6);
        });
  }
  constexpr std::string_view one_input = "X x_scale x_zero_point? y_scale y_zero_point? -> Y";
  table.add(row("QLinearAveragePool", one_input,
                "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
            [](Call& call) { return pool(call, "AveragePool"); });
  table.add(row("QLinearGlobalAveragePool", one_input, "channels_last"),
            [](Call& call) { return pool(call, "GlobalAveragePool"); });
  table.add(row("QLinearSoftmax", one_input, "axis opset"), softmax);
  table.add(row("QLinearConcat", "Y_scale Y_zero_point inputs* -> Y", "axis"), concatenate);
  table.add(row("QLinearWhere",
                "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point -> Z"),
            [](Call& call) {
              return quantized(
                  call, delegate(call, "Where", {call.input(0), real_input(call, 1), real_input(call, 4)}),
                  7);
            });
  table.add(row("QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point? -> Y",
                "alpha transA transB"),
            gemm);
  table.add(row("DynamicQuantizeLSTM",
                "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point "
                "-> Y? Y_h? Y_c?",
                "activation_alpha activation_beta activations clip direction hidden_size input_forget"),
            dynamic_quantize_lstm);
  table.add(row("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias? -> Y"), dynamic_quantize_matmul);
  table.add(row("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias? -> Y"),
            matmul_integer_to_float);
}

}  // namespace tensorkiln::ops::microsoft
