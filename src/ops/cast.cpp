// Changing the element type.
#include "ops/cast.h"

#include <cmath>

#include "base/narrow_float.h"
#include "expr/build.h"
#include "ops/dtype_codes.h"

namespace tensorkiln::ops {
namespace {

/// The power of two that `round_mode` picks for the magnitude, as a float8_e8m0fnu.
PrimExpr to_exponent(const Call& call, const PrimExpr& x) {
  constexpr int mantissa_bits = 52, bias = 1023, most = 127;
  constexpr std::int64_t unit = std::int64_t{1} << mantissa_bits;
  const std::string_view mode = call.choice("round_mode", {"up", "down", "nearest"});
  const std::int64_t carry = mode == "up" ? unit - 1 : mode == "nearest" ? unit / 2 : 0;
  // Every number in range is a normal float64, whatever its own type.
  const PrimExpr size = abs(cast(DType::float64, x));
  const PrimExpr clamped = minimum(maximum(size, std::ldexp(1, -most)), std::ldexp(1, most));
  const PrimExpr code = ((bitcast(DType::int64, clamped) + carry) >> mantissa_bits) - (bias - most);
  const PrimExpr is_number = eq(call.flag("saturate", true) ? clamped : size, clamped);
  return bitcast(DType::float8_e8m0fnu, cast(DType::uint8, select(is_number, code, 0xFF)));
}

/// ONNX leaves the cast of an out-of-range float undefined. This follows its reference implementation and its
/// tests.
PrimExpr to_narrow_integer(DType dtype, const PrimExpr& x) {
  const PrimExpr whole = cast(DType::int32, x), wrapped = cast(dtype, whole);
  return select(eq(cast(DType::int32, wrapped), whole), wrapped, 0);
}

expr::Tensor convert(Call& call, DType dtype) {
  const expr::Tensor& x = call.input(0);
  if (x.dtype() == dtype && !(dtype == DType::float8_e5m2 && call.flag("saturate", true))) return x;
  return map(x, [&](const PrimExpr& value) { return onnx_cast(call, dtype, value); }, "cast");
}

expr::Tensor reinterpret(Call& call) {
  const DType from = call.input(0).dtype(), dtype = dtype_from_onnx(call.integer("to"));
  if (bit_width(from) != bit_width(dtype)) {
    fail(ErrorKind::type, "{} has {} bits, but {} has {}", dtype_name(from), bit_width(from),
         dtype_name(dtype), bit_width(dtype));
  }
  const auto element = [&](const PrimExpr& x) {
    if (bit_width(dtype) < 8) return bitcast(dtype, bitcast(DType::uint8, x) & ((1 << bit_width(dtype)) - 1));
    const PrimExpr bits = from == DType::bool_ ? cast(DType::uint8, x) : x;
    return dtype == DType::bool_ ? ne(bitcast(DType::uint8, bits), 0) : bitcast(dtype, bits);
  };
  return map(call.input(0), element, "bits");
}

}  // namespace

PrimExpr onnx_cast(const Call& call, DType dtype, const PrimExpr& x) {
  if (dtype == DType::float8_e8m0fnu) return to_exponent(call, x);
  if (is_narrow_integer(dtype) && is_float(x.dtype())) return to_narrow_integer(dtype, x);
  if (!is_float(dtype) || bit_width(dtype) != 8 || !call.flag("saturate", true)) return cast(dtype, x);
  const double largest = largest_finite(dtype);
  const PrimExpr wide = x.dtype() == DType::float64 ? x : cast(DType::float32, x);
  PrimExpr saturated = cast(dtype, minimum(maximum(wide, -largest), largest));
  // Until opset 24, an infinity became NaN in the fnuz types.
  if (call.version() >= 24 || narrow_encoding(dtype).has_negative_zero()) return saturated;
  return select(expr::is_inf(wide), cast(dtype, wide), saturated);
}

void define_casts(Table& table) {
  table.add({"Cast", 6, "input -> output", "round_mode saturate to"},
            [](Call& call) { return convert(call, dtype_from_onnx(call.integer("to"))); });
  table.add({.type = "CastLike",
             .since = 15,
             .ports = "input target_type -> output",
             .attributes = "round_mode saturate",
             .typed_input = 1},
            [](Call& call) { return convert(call, call.input(1).dtype()); });
  table.add(
      {.type = "BitCast", .since = 26, .ports = "input -> output", .attributes = "to", .typed_input = 0},
      reinterpret);
}

}  // namespace tensorkiln::ops
