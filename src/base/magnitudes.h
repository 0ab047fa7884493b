// The least and greatest magnitude in an array of floats, which decide whether subnormals may be flushed.
#pragma once

#include <cstdint>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

/// A NaN counts as an infinity.
struct Magnitudes {
  float least, least_nonzero, most;
  bool has_negative;
};

/// Whether it is float32 or bfloat16, whose numbers can be subnormal in float32 arithmetic.
constexpr bool has_float32_range(DType dtype) { return dtype == DType::float32 || dtype == DType::bfloat16; }

/// Of `count` contiguous elements of such a type, which may be unaligned.
Magnitudes magnitudes_of(const void* data, DType dtype, std::int64_t count);

/// Subnormals may be flushed only in a run with no larger input.
inline constexpr float most_moderate = 0x1p20F;

}  // namespace tensorkiln
