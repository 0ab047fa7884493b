// What a cast means, one element at a time. The vectorised casts and generated code give the same bits.
//
// - Float to float rounds once, to nearest even. Overflow gives infinity; failing that NaN; failing
//   that the largest value.
// - Float to integer truncates and saturates, and NaN gives 0. Integer to integer wraps.
// - To bool is `!= 0`, so NaN is true. A complex number is cast by its real part, to bool too.
#pragma once

#include <cstdint>
#include <limits>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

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
