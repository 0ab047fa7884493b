#include "base/narrow_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace tensorkiln {
namespace {

/// Ties go up, since there is no mantissa to make even.
unsigned encode_exponent(const NarrowEncoding& encoding, long double value) {
  if (!(value > 0) || std::isinf(value)) return encoding.nan;
  const int exponent = std::ilogb(value);
  const int code = exponent - encoding.min_exponent + (std::scalbn(value, -exponent) >= 1.5 ? 1 : 0);
  return std::clamp<int>(code, 0, static_cast<int>(encoding.overflow));
}

unsigned encode_magnitude(const NarrowEncoding& encoding, long double size) {
  if (std::isinf(size)) return encoding.overflow;
  if (size == 0) return 0;
  const int exponent = std::max(std::ilogb(size), encoding.min_exponent);
  // Counted in units of the last place. The leading one, or a carry out of it, adds to the exponent field.
  const auto units = std::lrint(std::scalbn(size, encoding.mantissa_bits - exponent));
  const auto code = (static_cast<long>(exponent - encoding.min_exponent) << encoding.mantissa_bits) + units;
  return std::min<long>(code, encoding.overflow);
}

}  // namespace

NarrowEncoding narrow_encoding(DType dtype) {
  switch (dtype) {
    case DType::float16: return {10, -14, 0x7BFF, 0x7C00, 0x7E00, 0x8000};
    case DType::bfloat16: return {7, -126, 0x7F7F, 0x7F80, 0x7FC0, 0x8000};
    case DType::float8_e4m3fn: return {3, -6, 0x7E, 0x7F, 0x7F, 0x80};
    case DType::float8_e5m2: return {2, -14, 0x7B, 0x7C, 0x7E, 0x80};
    case DType::float8_e4m3fnuz: return {3, -7, 0x7F, 0x80, 0x80, 0x80};
    case DType::float8_e5m2fnuz: return {2, -15, 0x7F, 0x80, 0x80, 0x80};
    case DType::float8_e8m0fnu: return {0, -127, 0xFE, 0xFF, 0xFF, 0};
    case DType::float6_e2m3fn: return {3, 0, 0x1F, 0x1F, 0, 0x20};
    case DType::float6_e3m2fn: return {2, -2, 0x1F, 0x1F, 0, 0x20};
    default: TK_ASSERT(dtype == DType::float4_e2m1fn); return {1, 0, 0x7, 0x7, 0, 0x8};
  }
}

std::uint16_t encode_narrow_float(DType dtype, long double value) {
  const NarrowEncoding encoding = narrow_encoding(dtype);
  if (encoding.is_exponent_only()) return encode_exponent(encoding, value);
  const unsigned sign = std::signbit(value) ? encoding.sign : 0;
  // With no NaN to give, the result is the zero of the other sign.
  if (std::isnan(value)) return encoding.nan != 0 ? sign | encoding.nan : sign ^ encoding.sign;
  const unsigned code = encode_magnitude(encoding, std::fabs(value));
  return code != 0 || encoding.has_negative_zero() ? sign | code : 0;
}

float decode_narrow_float(DType dtype, std::uint16_t bits) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const NarrowEncoding encoding = narrow_encoding(dtype);
  if (encoding.is_exponent_only())
    return bits == encoding.nan ? nan : std::ldexp(1.0F, bits + encoding.min_exponent);
  const unsigned code = bits == encoding.nan ? bits : bits & (encoding.sign - 1);
  float size = nan;
  if (code <= encoding.largest) {
    const unsigned binade = std::max(code >> encoding.mantissa_bits, 1U) - 1;
    size = std::ldexp(static_cast<float>(code - (binade << encoding.mantissa_bits)),
                      static_cast<int>(binade) + encoding.min_exponent - encoding.mantissa_bits);
  } else if (code == encoding.overflow && encoding.has_infinity()) {
    size = std::numeric_limits<float>::infinity();
  }
  // Any spare bits of the byte count as the sign.
  return bits >= encoding.sign ? -size : size;
}

float largest_finite(DType narrow) { return decode_narrow_float(narrow, narrow_encoding(narrow).largest); }

}  // namespace tensorkiln
