// The encodings of the floats that are narrower than float32.
#pragma once

#include <cstdint>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

/// A sign bit above a code, whose order is that of the magnitudes.
struct NarrowEncoding {
  int mantissa_bits;
  int min_exponent;   ///< Of the smallest normal number.
  unsigned largest;   ///< The last finite code.
  unsigned overflow;  ///< The code for a number that is too large: infinity, NaN or `largest`.
  unsigned nan;       ///< 0 if there is none.
  unsigned sign;      ///< 0 if there is none.

  bool has_infinity() const { return overflow != largest && overflow != nan; }
  /// The `fnuz` types have their one NaN where the others have -0.
  bool has_negative_zero() const { return nan != sign; }
  /// float8_e8m0fnu has no sign, zero or subnormals: each code but NaN is a power of two.
  bool is_exponent_only() const { return mantissa_bits == 0; }
};
NarrowEncoding narrow_encoding(DType dtype);

/// The bits of the narrow float nearest to `value`, with the treatment of special values that ml_dtypes has.
/// A long double holds every 64-bit integer, so this is the one rounding from any type.
std::uint16_t encode_narrow_float(DType dtype, long double value);
float decode_narrow_float(DType dtype, std::uint16_t bits);

float largest_finite(DType narrow);

}  // namespace tensorkiln
