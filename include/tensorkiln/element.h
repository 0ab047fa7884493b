// The C++ types of tensor elements.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

using enum DType;  // tk::float32, as in Python

namespace detail {

/// Rounds to odd: clears the `count` lowest bits, and sets the next one (the sticky bit) if any of them was
/// set.
constexpr std::uint64_t fold_low_bits(std::uint64_t bits, int count) {
  const std::uint64_t low = (std::uint64_t{1} << count) - 1;
  return (bits | ((bits & low) + low)) & ~low;
}

/// A float that rounds to the same narrow float as `value`. It is `value` rounded to odd at 13 bits: two more
/// than any narrow float has, and few enough to be exact among the subnormals of bfloat16.
template <typename T>
constexpr float round_to_odd(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    if (const auto size = static_cast<double>(value); size >= 0x1p53 || size <= -0x1p53) {
      value = static_cast<T>(fold_low_bits(value, 11));
    }
  }
  const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value));
  return static_cast<float>(std::bit_cast<double>(fold_low_bits(bits, 40)));
}

/// A floating-point number that is stored narrow and computed as a float. The conversions have no branches,
/// so loops over them vectorise.
template <DType Type, typename Bits, int MantissaBits>
class NarrowFloat {
 public:
  static constexpr DType dtype = Type;

  NarrowFloat() = default;
  constexpr NarrowFloat(float value) : bits_(encode(std::bit_cast<std::uint32_t>(value))) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  constexpr NarrowFloat(T value) : NarrowFloat(round_to_odd(value)) {}

  constexpr operator float() const {
    if constexpr (bias == 127) return std::bit_cast<float>(std::uint32_t{bits_} << dropped);
    const std::int32_t size = bits_ & (sign_bit - 1);
    const std::uint32_t shifted = static_cast<std::uint32_t>(size) << dropped;
    const std::uint32_t normal = shifted + rebias;
    const auto subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(normal + (1U << 23)) -
                                                        std::bit_cast<float>(smallest_normal));
    const std::uint32_t special = has_infinity ? shifted | 0x7F800000U : 0x7FC00000U;
    const std::uint32_t finite = pick(size < (1 << MantissaBits), subnormal, normal);
    const std::uint32_t sign = (std::uint32_t{bits_} & sign_bit) << (32 - width);
    return std::bit_cast<float>(sign | pick(size >= overflow, special, finite));
  }

  constexpr NarrowFloat& operator+=(float other) { return *this = *this + other; }
  constexpr NarrowFloat& operator-=(float other) { return *this = *this - other; }
  constexpr NarrowFloat& operator*=(float other) { return *this = *this * other; }
  constexpr NarrowFloat& operator/=(float other) { return *this = *this / other; }

 private:
  static constexpr int width = 8 * sizeof(Bits);
  static constexpr int dropped = 23 - MantissaBits;
  static constexpr int bias = (1 << (width - 2 - MantissaBits)) - 1;
  static constexpr bool has_infinity = Type != DType::float8_e4m3fn;
  static constexpr std::int32_t sign_bit = 1 << (width - 1);
  /// The first code past the finite ones: infinity, or NaN where there is none.
  static constexpr std::int32_t overflow = has_infinity ? sign_bit - (1 << MantissaBits) : sign_bit - 1;
  static constexpr std::uint32_t rebias = std::uint32_t{127 - bias} << 23;
  static constexpr std::uint32_t smallest_normal = rebias + (1U << 23);

  static constexpr std::uint32_t pick(bool condition, std::uint32_t yes, std::uint32_t no) {
    const std::uint32_t mask = -static_cast<std::uint32_t>(condition);
    return (yes & mask) | (no & ~mask);
  }

  /// bfloat16 is the high half of a float. Working on halves fits twice as many in a vector.
  static constexpr Bits round_high_half(std::uint16_t high, std::uint16_t low) {
    const auto inexact = static_cast<std::uint16_t>(low != 0);
    const bool is_nan = static_cast<std::int16_t>((high & 0x7FFF) | inexact) > 0x7F80;
    const bool round_up = static_cast<std::int16_t>((low ^ 0x8000) | (high & 1)) > 0;
    return static_cast<Bits>(is_nan ? high | 0x40 : high + round_up);
  }

  static constexpr Bits encode(std::uint32_t single) {
    if constexpr (bias == 127) return round_high_half(single >> 16, single & 0xFFFF);
    const std::uint32_t size = single & 0x7FFFFFFFU;
    const std::uint32_t normal =
        (size - rebias + (1U << (dropped - 1)) - 1 + ((size >> dropped) & 1)) >> dropped;
    // Adding a float whose last place is the smallest subnormal makes the hardware do the rounding.
    constexpr std::uint32_t aligner = smallest_normal + (std::uint32_t{dropped} << 23);
    const float sum = std::bit_cast<float>(size) + std::bit_cast<float>(aligner);
    std::uint32_t code = pick(static_cast<std::int32_t>(size) < static_cast<std::int32_t>(smallest_normal),
                              std::bit_cast<std::uint32_t>(sum) - aligner, normal);
    code = static_cast<std::int32_t>(code) < overflow ? code : overflow;
    if constexpr (has_infinity) {
      code = pick(static_cast<std::int32_t>(size) > 0x7F800000, overflow | (1 << (MantissaBits - 1)), code);
    }
    return static_cast<Bits>(code | ((single ^ size) >> (32 - width)));
  }

  Bits bits_;
};

/// Matches std::complex without including <complex>, which would double the time to build an extension.
template <typename T>
concept ComplexNumber = requires(T z) {
  z.imag();
  requires std::is_floating_point_v<typename T::value_type>;
  requires sizeof(T) == 2 * sizeof(z.real());
};

}  // namespace detail

using Float16 = detail::NarrowFloat<DType::float16, std::uint16_t, 10>;
using BFloat16 = detail::NarrowFloat<DType::bfloat16, std::uint16_t, 7>;
using Float8E4M3FN = detail::NarrowFloat<DType::float8_e4m3fn, std::uint8_t, 3>;
using Float8E5M2 = detail::NarrowFloat<DType::float8_e5m2, std::uint8_t, 2>;

/// A C++ type that has a dtype: bool, an integer, float, double, a narrow float or a std::complex.
template <typename T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) ||
                  (detail::ComplexNumber<T> && sizeof(T) <= 16) || requires { DType{T::dtype}; };

template <Element T>
inline constexpr DType dtype_of = [] {
  if constexpr (std::is_same_v<const T, const bool>) {  // NOLINT(bugprone-branch-clone)
    return DType::bool_;
  } else if constexpr (std::is_integral_v<T>) {
    const DType smallest = std::is_signed_v<T> ? DType::int8 : DType::uint8;
    return static_cast<DType>(static_cast<int>(smallest) + std::countr_zero(sizeof(T)));
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (detail::ComplexNumber<T>) {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  } else {
    return T::dtype;
  }
}();

}  // namespace tensorkiln
