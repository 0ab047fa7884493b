// What a cast means, one element at a time. The vectorised casts and generated code give the same bits.
//
// - Float to float rounds once, to nearest even. Overflow gives infinity, or NaN in float8_e4m3fn.
// - Float to integer truncates and saturates, and NaN gives 0. Integer to integer wraps.
// - To bool is `!= 0`, so NaN is true. A complex number is cast by its real part, to bool too.
#pragma once

#include <cstdint>
#include <limits>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

struct NarrowEncoding {
  int mantissa_bits;
  int min_exponent;   ///< Of the smallest normal number.
  unsigned overflow;  ///< The first code past the finite ones.
  unsigned nan, sign;
};
NarrowEncoding narrow_encoding(DType dtype);

/// The bits of the float16, bfloat16 or float8 nearest to `value`. NaN gives the quiet NaN of the same sign.
/// A long double holds every 64-bit integer, so this is the one rounding from any type.
std::uint16_t encode_narrow_float(DType dtype, long double value);
float decode_narrow_float(DType dtype, std::uint16_t bits);

template <typename Integer, typename Float>
constexpr Integer saturate(Float value) {
  using Limits = std::numeric_limits<Integer>;
  if (value != value) return 0;  // NOLINT(misc-redundant-expression)
  if (value <= static_cast<Float>(Limits::min())) return Limits::min();
  if (value >= static_cast<Float>(Limits::max())) return Limits::max();
  return static_cast<Integer>(value);
}

/// Casts one element. Neither pointer need be aligned.
void cast_element(DType from, const void* source, DType to, void* target);

/// The same, but throws where the cast would wrap, saturate, overflow or drop an imaginary part. Rounding
/// and truncation are allowed.
TENSORKILN_API void cast_element_checked(DType from, const void* source, DType to, void* target);

}  // namespace tensorkiln
