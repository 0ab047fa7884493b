// Linear quantisation, and products of quantised tensors.
#include "ops/cast.h"
#include "ops/common.h"
#include "ops/contraction.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

bool is_single(const expr::Tensor& parameter) { return product(parameter.shape()) == 1; }

/// The scale or zero point for an element of input 0: per tensor, per axis or per block.
PrimExpr parameter_at(Call& call, std::size_t input, const Indices& i) {
  const std::int64_t block = call.integer("block_size", 0);
  if (block < 0) fail(ErrorKind::value, "block_size is negative");
  const expr::Tensor& parameter = call.input(input);
  const Shape& shape = call.input(0).shape();
  const std::int64_t given_axis = call.integer("axis", 1), rank = call.input(0).rank();
  const bool is_vector = parameter.rank() == 1 && given_axis >= -rank && given_axis < rank;
  // A symbolic size may turn out to be 1, whatever the axis.
  const bool is_symbolic = !product(parameter.shape()).is_constant();
  if (block == 0 && (is_single(parameter) || (is_symbolic && !is_vector))) return call.scalar(input);
  const int axis = to_axis(given_axis, call.input(0).rank());
  if (block == 0 && is_symbolic) {
    const Dim& length = parameter.shape()[0];
    call.shape_env.require(
        max(is_equal(length, shape[axis]), is_equal(length, 1)),
        fmt::format("{} must have one element, or one for each index of the axis", call.label(input)));
    return read_broadcast(call, parameter, Shape{shape[axis]}, Indices{i[axis]});
  }
  if (block == 0) return input_of_shape(call, input, Shape{shape[axis]})(i[axis]);
  return input_of_shape(
      call, input, with(shape, axis, ceildiv(shape[axis], block)))(with(i, axis, floordiv(i[axis], block)));
}

/// Rounds to the nearest even, adds the zero point and saturates, as a cast from a float does.
PrimExpr to_integer(DType dtype, const PrimExpr& scaled, const PrimExpr& zero_point) {
  return cast(dtype, round(widen(scaled)) + cast(widen(scaled.dtype()), zero_point));
}

/// The dtype to compute in. It is not the scale's if that is an integer or a float8_e8m0fnu, which could not
/// hold the results.
DType precision_of_scale(const Call& call) {
  const DType dtype = call.input(1).dtype();
  return is_float(dtype) && itemsize(dtype) > 1 ? dtype : DType::float32;
}

expr::Tensor quantize(Call& call) {
  const expr::Tensor& x = call.input(0);
  if (is_complex(x.dtype())) fail(ErrorKind::type, "x must be real");
  const DType dtype =
      call.has_input(2) ? call.input(2).dtype() : dtype_attribute(call, "output_dtype", DType::uint8);
  if (const DType named = dtype_attribute(call, "output_dtype", dtype); named != dtype)
    fail(ErrorKind::type, "output_dtype is {}, but y_zero_point is {}", dtype_name(named), dtype_name(dtype));
  const DType precision = dtype_attribute(call, "precision", precision_of_scale(call));
  const auto element = [&](const Indices& i) {
    const PrimExpr scaled = cast(precision, x(i)) / cast(precision, parameter_at(call, 1, i));
    if (!is_float(dtype)) return to_integer(dtype, scaled, call.has_input(2) ? parameter_at(call, 2, i) : 0);
    return onnx_cast(
        call, dtype,
        call.has_input(2) ? widen(scaled) + cast(widen(precision), parameter_at(call, 2, i)) : scaled);
  };
  return expr::compute(x.shape(), element, "quantized");
}

expr::Tensor dequantize(Call& call) {
  const expr::Tensor& x = call.input(0);
  float_input(call, 1);
  const DType dtype = dtype_attribute(call, "output_dtype", precision_of_scale(call)), wide = widen(dtype);
  const auto element = [&](const Indices& i) {
    const PrimExpr value =
        call.has_input(2) ? cast(wide, x(i)) - cast(wide, parameter_at(call, 2, i)) : cast(wide, x(i));
    return cast(dtype, value * cast(wide, parameter_at(call, 1, i)));
  };
  return expr::compute(x.shape(), element, "dequantized");
}

Tensors dynamic_quantize(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  const Over all(x.shape(), axis_range(0, x.rank()));
  const Indices origin(x.shape().size());
  const PrimExpr low = minimum(all.reduce(expr::reduce_min, x, "min")(origin), 0);
  const PrimExpr high = maximum(all.reduce(expr::reduce_max, x, "max")(origin), 0);
  // A tensor of zeros has no range to divide by.
  const expr::Tensor scale = filled({}, select(eq(high, low), 1, (high - low) / 255));
  const expr::Tensor zero_point = filled({}, cast(DType::uint8, round(-low / scale())));
  return {
      map(
          x, [&](const PrimExpr& v) { return to_integer(DType::uint8, widen(v) / scale(), zero_point()); },
          "quantized"),
      scale, zero_point};
}

/// A scale or zero point shaped to broadcast against a tensor. A vector lies along the axis `trailing` from
/// its last. With no such axis, it must have one element.
expr::Tensor aligned(Call& call, std::size_t input, std::optional<int> trailing) {
  const expr::Tensor& parameter = call.input(input);
  if (is_single(parameter) || !trailing) return reshape(call, parameter, {});
  return parameter.rank() == 1 ? reshape(call, parameter, joined(parameter.shape(), Shape(*trailing, 1)))
                               : parameter;
}

/// An 8-bit input minus its zero point, if it has one: an int16, or a float32 for a float8 input.
expr::Tensor centred(Call& call, std::size_t input, std::size_t zero_point, std::optional<int> trailing) {
  const expr::Tensor& x = call.input(input);
  if (x.dtype() == DType::bool_ || itemsize(x.dtype()) != 1)
    fail(ErrorKind::type, "{} must be a number of at most 8 bits", call.label(input));
  if (!call.has_input(zero_point)) return x;
  const expr::Tensor offset = aligned(call, zero_point, trailing);
  require_broadcasts(call, offset.shape(), x.shape(), call.label(zero_point));
  const DType wide = is_float(x.dtype()) ? DType::float32 : DType::int16;
  return zip(
      call, {x, offset}, [&](const Exprs& v) { return cast(wide, v[0]) - cast(wide, v[1]); }, "centred");
}

/// Requantises the sums of a QLinear operator. Inputs 1 and 4 are the operands' scales, and 6 and 7 the
/// result's scale and zero point.
expr::Tensor requantize(Call& call, const expr::Tensor& sums, std::optional<int> first_trailing,
                        std::optional<int> second_trailing) {
  const auto ratio = [](const Exprs& s) { return widen(s[0]) * widen(s[1]) / widen(s[2]); };
  const expr::Tensor factor = zip(
      call,
      {aligned(call, 1, first_trailing), aligned(call, 4, second_trailing), aligned(call, 6, first_trailing)},
      ratio, "factor");
  const DType dtype = call.input(7).dtype();
  const auto element = [&](const Exprs& v) {
    const PrimExpr scaled = cast(factor.dtype(), v[0]) * v[1];
    return is_float(dtype) ? onnx_cast(call, dtype, scaled + cast(factor.dtype(), v[2]))
                           : to_integer(dtype, scaled, v[2]);
  };
  return zip(call, {sums, factor, aligned(call, 7, first_trailing)}, element, "quantized");
}

/// `trailing` if the input is a matrix, and empty for a vector, which has no per-row or per-column scales.
std::optional<int> if_matrix(const Call& call, std::size_t input, int trailing) {
  return call.input(input).rank() > 1 ? std::optional(trailing) : std::nullopt;
}

expr::Tensor integer_matmul(Call& call, std::size_t b, std::size_t a_zero_point, std::size_t b_zero_point) {
  return matmul(call, centred(call, 0, a_zero_point, if_matrix(call, 0, 1)),
                centred(call, b, b_zero_point, if_matrix(call, b, 0)));
}

expr::Tensor qlinear_matmul(Call& call) {
  const int columns = call.input(3).rank() > 1 ? 1 : 0;
  return requantize(call, integer_matmul(call, 3, 2, 5), if_matrix(call, 0, columns), if_matrix(call, 3, 0));
}

expr::Tensor qlinear_conv(Call& call) {
  const int spatial = input_of_least_rank(call, 0, 3).rank() - 2;
  const expr::Tensor sums = convolve(call, centred(call, 0, 2, spatial), centred(call, 3, 5, spatial + 1));
  if (call.has_input(8) && call.input(8).dtype() != sums.dtype())
    fail(ErrorKind::type, "B must be {}", dtype_name(sums.dtype()));
  return requantize(call, add_bias(call, sums, 8, 1, sums.dtype()), spatial, spatial);
}

}  // namespace

void define_quantization(Table& table) {
  constexpr std::string_view window = "auto_pad dilations group kernel_shape pads strides";
  table.add({"QuantizeLinear", 10, "x y_scale y_zero_point? -> y",
             "axis block_size output_dtype precision saturate"},
            quantize);
  table.add({"DequantizeLinear", 10, "x x_scale x_zero_point? -> y", "axis block_size output_dtype"},
            dequantize);
  table.add({"DynamicQuantizeLinear", 11, "x -> y y_scale y_zero_point"}, dynamic_quantize);
  table.add({"MatMulInteger", 10, "A B a_zero_point? b_zero_point? -> Y"},
            [](Call& call) { return integer_matmul(call, 1, 2, 3); });
  table.add({"ConvInteger", 10, "x w x_zero_point? w_zero_point? -> y", window}, [](Call& call) {
    const int spatial = input_of_least_rank(call, 0, 3).rank() - 2;
    return convolve(call, centred(call, 0, 2, spatial), centred(call, 1, 3, spatial + 1));
  });
  table.add({"QLinearMatMul", 10, "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point -> y"},
            qlinear_matmul);
  table.add({"QLinearConv", 10, "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B? -> y",
             window},
            qlinear_conv);
}

}  // namespace tensorkiln::ops
