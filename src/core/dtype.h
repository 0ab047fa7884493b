// Facts about element types that the library needs and users do not.
#pragma once

#include <string_view>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

inline constexpr int dtype_count = static_cast<int>(DType::complex128) + 1;

/// The name used in messages and printed IR, such as "f32".
std::string_view short_name(DType dtype) noexcept;

constexpr bool is_signed_integer(DType t) { return t >= DType::int8 && t <= DType::int64; }
constexpr bool is_unsigned_integer(DType t) { return t >= DType::uint8 && t <= DType::uint64; }
constexpr bool is_integer(DType t) { return is_signed_integer(t) || is_unsigned_integer(t); }
constexpr bool is_complex(DType t) { return t == DType::complex64 || t == DType::complex128; }
/// A real floating-point type of any width.
constexpr bool is_float(DType t) { return t >= DType::float16 && t <= DType::float8_e5m2; }
/// A floating-point type that is stored narrow and computed in float32.
constexpr bool is_narrow_float(DType t) { return is_float(t) && t != DType::float32 && t != DType::float64; }

}  // namespace tensorkiln
