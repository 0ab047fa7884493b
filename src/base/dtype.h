// Facts about element types that the library needs and users do not.
#pragma once

#include <string_view>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

inline constexpr int dtype_count = static_cast<int>(DType::float8_e8m0fnu) + 1;

/// The name used in messages and printed IR, such as "f32".
std::string_view short_name(DType dtype) noexcept;

constexpr bool is_signed_integer(DType t) {
  return (t >= DType::int8 && t <= DType::int64) || t == DType::int4 || t == DType::int2;
}
constexpr bool is_unsigned_integer(DType t) {
  return (t >= DType::uint8 && t <= DType::uint64) || t == DType::uint4 || t == DType::uint2;
}
constexpr bool is_integer(DType t) { return is_signed_integer(t) || is_unsigned_integer(t); }
constexpr bool is_complex(DType t) { return t == DType::complex64 || t == DType::complex128; }
/// A real floating-point type of any width.
constexpr bool is_float(DType t) {
  return (t >= DType::float16 && t <= DType::float8_e5m2) || t >= DType::float4_e2m1fn;
}
/// A floating-point type that is stored narrow and computed in float32.
constexpr bool is_narrow_float(DType t) { return is_float(t) && t != DType::float32 && t != DType::float64; }
constexpr bool is_half(DType t) { return t == DType::float16 || t == DType::bfloat16; }
constexpr bool is_inexact(DType t) { return is_float(t) || is_complex(t); }
/// An integer of less than a byte. Reading one ignores the byte's high bits, and writing one clears them.
constexpr bool is_narrow_integer(DType t) { return t >= DType::int4 && t <= DType::uint2; }
constexpr bool is_narrow(DType t) { return is_narrow_float(t) || is_narrow_integer(t); }
/// Whether `dtype_of` gives it for some C++ type.
constexpr bool has_element_type(DType t) { return t <= DType::complex128; }

/// The type that arithmetic on `t` is done in, which holds each of its values exactly.
constexpr DType arithmetic_type(DType t) {
  if (is_narrow_integer(t)) return is_signed_integer(t) ? DType::int8 : DType::uint8;
  return is_narrow_float(t) ? DType::float32 : t;
}

/// The bits of an element that hold its value: 4 for int4, and 8 for bool.
TENSORKILN_API int bit_width(DType dtype) noexcept;

}  // namespace tensorkiln
