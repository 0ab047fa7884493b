// Linear quantisation, and products of quantised tensors.
#include <bit>
#include <cmath>

#include "expr/hadamard.h"
#include "ops/cast.h"
#include "ops/common.h"
#include "ops/contraction.h"
#include "ops/microsoft/microsoft.h"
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

/// The greatest of 0 and the elements, and then the same for their negations. A NaN reaches one of the two.
///
/// Positive floats are in the order of their bits, which one instruction compares. Rows are reduced first, so
/// that threads share the work, while the rows are in cache.
expr::Tensor reach_of(const expr::Tensor& x) {
  const DType wide = widen(x.dtype()), bits = wide == DType::float32 ? DType::int32 : DType::int64;
  const auto greatest = [&](const PrimExpr& source, const std::vector<Dim>& axes) {
    const auto greater = [](const Exprs& a, const Exprs& b) { return Exprs{maximum(a[0], b[0])}; };
    const PrimExpr zero = expr::make_constant(bits, 0);
    return maximum(expr::reduce({source}, axes, {zero}, greater)[0], zero);
  };
  const Dims rows = Dims(x.shape()).first(std::max(x.rank() - 1, 0));
  const auto of_row = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(Dims(x.shape()).subspan(rows.size()));
    const PrimExpr sign = expr::cast(bits, i.back()) << (bit_width(bits) - 1);
    return greatest(bitcast(bits, widen(x(joined(Dims(i).first(rows.size()), k)))) ^ sign, k);
  };
  const expr::Tensor by_rows = expr::compute(joined(rows, Shape{2}), of_row, "row_ranges");
  const auto of_all = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(rows);
    return bitcast(wide, greatest(by_rows(joined(k, i)), k));
  };
  return expr::compute({2}, of_all, "range");
}

Tensors dynamic_quantize(Call& call) {
  const expr::Tensor& x = float_input(call, 0);
  const expr::Tensor reach = reach_of(x);
  const PrimExpr low = -reach(1), high = reach(0);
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

std::optional<expr::ActivationRanges> activation_ranges(Call& call) {
  using Kind = expr::ActivationRanges::Kind;
  const std::string_view name = call.choice("activations", {"float", "rows", "blocks", "fixed"});
  if (name == "float") return std::nullopt;
  if (name != "fixed") return expr::ActivationRanges{name == "rows" ? Kind::rows : Kind::blocks};
  const auto low = static_cast<float>(call.real("low")), high = static_cast<float>(call.real("high"));
  if (!std::isfinite(high - low) || low > 0 || high < 0)
    fail(ErrorKind::value, "the range from {} to {} must be finite, and include 0", low, high);
  return expr::ActivationRanges{Kind::fixed, low, high};
}

/// What `precision="int8"` puts in the place of a weight. The codes are [columns, blocks, terms of a block],
/// with a scale for each column or for each block. They hold the weight's axes in the order `order`. Last,
/// each term is multiplied by its `smoothing`.
expr::Tensor quantized_weights(Call& call) {
  const expr::Tensor &codes = input_of_rank(call, 0, 3), &scales = input_of_rank(call, 1, 2);
  const DType dtype = dtype_attribute(call, "output_dtype", DType::float32);
  if (codes.dtype() != DType::int8 || scales.dtype() != DType::float32 || !is_float(dtype))
    fail(ErrorKind::type, "codes must be int8, scales float32, and output_dtype a floating-point type");
  const Shape& blocks = codes.shape();
  input_of_shape(call, 1, Shape{blocks[0], scales.shape()[1] == 1 ? Dim(1) : blocks[1]});
  const auto ranges = activation_ranges(call);
  const bool is_rotated = call.flag("rotated");
  const auto element = [&](const Indices& i) {
    const PrimExpr value = cast(DType::float32, codes(i)) * scales(i[0], scales.shape()[1] == 1 ? 0 : i[1]);
    // A table is then narrowed only where it is looked up.
    return ranges || is_rotated ? value : cast(dtype, value);
  };
  expr::Tensor weights = expr::compute(blocks, element, "dequantized");
  if (is_rotated) {
    const std::int64_t length = blocks[2].is_constant() ? blocks[2].value() : 0;
    if (length < 2 || length > 256 || !std::has_single_bit(static_cast<std::uint64_t>(length)))
      fail(ErrorKind::value, "a rotated block must have a power of two of terms, from 2 to 256");
    weights = expr::compute(blocks, [&](const Indices& i) { return hadamard(weights(i), i[2]); }, "rotated");
  }
  if (call.has_input(2)) {
    const expr::Tensor& smoothing = input_of_shape(call, 2, Shape{blocks[1] * blocks[2]});
    if (smoothing.dtype() != DType::float32 || !is_rotated)
      fail(ErrorKind::type, "smoothing must be float32, and goes with rotated");
    weights = expr::compute(
        blocks, [&](const Indices& i) { return weights(i) * smoothing(i[1] * blocks[2] + i[2]); },
        "smoothed");
  }
  if (ranges) weights = with_activation_ranges(weights, *ranges);

  const std::vector<std::int64_t> sizes = call.integers("shape");
  const Axes order = to_axes(call.integers("order"), static_cast<int>(sizes.size()));
  if (order.size() != sizes.size()) fail(ErrorKind::value, "order must have each axis of shape");
  Shape stored;
  Axes back(order.size());
  for (const int axis : order) {
    back[axis] = static_cast<int>(stored.size());
    stored.push_back(as_size(call, sizes[axis], "shape has a negative size"));
  }
  return cast_to(dtype, transpose(reshape(call, weights, stored), back));
}

/// Elements of 2 or 4 bits, of which neighbours along the axis share a byte, from its lowest bits up.
expr::Tensor packed_weights(Call& call) {
  const expr::Tensor& bytes = input_of_least_rank(call, 0, 1);
  const DType dtype = dtype_attribute(call, "output_dtype", DType::uint4);
  const int bits = bit_width(dtype), axis = to_axis(call.integer("axis"), bytes.rank());
  if (bits != 2 && bits != 4) fail(ErrorKind::type, "output_dtype must have 2 or 4 bits");
  const int per_byte = 8 / bits;
  const auto element = [&](const Indices& i) {
    const PrimExpr byte = bytes(with(i, axis, floordiv(i[axis], per_byte)));
    return bitcast(dtype, cast(DType::uint8, microsoft::code_in(byte, bits, mod(i[axis], per_byte))));
  };
  return expr::compute(with(bytes.shape(), axis, bytes.shape()[axis] * per_byte), element, "unpacked");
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
  table.add({.type = "QuantizedWeights",
             .since = 1,
             .ports = "codes scales smoothing? -> weights",
             .attributes = "activations high low order output_dtype rotated shape",
             .domain = "tensorkiln"},
            quantized_weights);
  table.add({.type = "PackedWeights",
             .since = 1,
             .ports = "bytes -> weights",
             .attributes = "axis output_dtype",
             .domain = "tensorkiln"},
            packed_weights);
}

}  // namespace tensorkiln::ops
