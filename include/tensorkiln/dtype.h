#pragma once

#include <cstdint>
#include <string_view>

#include "tensorkiln/export.h"

namespace tensorkiln {

/// An element type. The values are stable: new types are appended.
enum class DType : std::uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e5m2,
  complex64,
  complex128,
  // As in ml_dtypes, each element of these types takes a whole byte. One with fewer bits is in the byte's low
  // bits.
  int4,
  int2,
  uint4,
  uint2,
  float4_e2m1fn,
  float6_e2m3fn,
  float6_e3m2fn,
  float8_e4m3fnuz,
  float8_e5m2fnuz,
  float8_e8m0fnu,
};

/// NumPy's name for the type, such as "float32".
TENSORKILN_API std::string_view dtype_name(DType dtype) noexcept;

/// The type of that name. The error for any other name lists the real ones.
TENSORKILN_API DType dtype_from_name(std::string_view name);

/// Bytes in one element.
TENSORKILN_API std::int64_t itemsize(DType dtype) noexcept;

}  // namespace tensorkiln
