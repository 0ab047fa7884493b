#include "core/scalar_cast.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "core/dtype.h"
#include "core/error.h"
#include "core/unaligned.h"

namespace tensorkiln {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "a long double must hold any 64-bit integer");

/// Any element, exactly.
struct Number {
  long double real = 0;
  double imaginary = 0;
};

template <typename F>
void with_integer_type(DType dtype, F function) {
  switch (dtype) {
    case DType::int8: return function(std::int8_t{});
    case DType::int16: return function(std::int16_t{});
    case DType::int32: return function(std::int32_t{});
    case DType::int64: return function(std::int64_t{});
    case DType::uint8: return function(std::uint8_t{});
    case DType::uint16: return function(std::uint16_t{});
    case DType::uint32: return function(std::uint32_t{});
    default: return function(std::uint64_t{});
  }
}

Number read(DType dtype, const void* source) {
  switch (dtype) {
    case DType::bool_: return {load_element<std::uint8_t>(source) != 0 ? 1.0L : 0.0L};
    case DType::float16:
    case DType::bfloat16: return {decode_narrow_float(dtype, load_element<std::uint16_t>(source))};
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return {decode_narrow_float(dtype, load_element<std::uint8_t>(source))};
    case DType::float32: return {load_element<float>(source)};
    case DType::float64: return {load_element<double>(source)};
    case DType::complex64: return {load_element<float>(source), load_element<float>(source, 1)};
    case DType::complex128: return {load_element<double>(source), load_element<double>(source, 1)};
    default: break;
  }
  Number number;
  with_integer_type(dtype, [&]<typename T>(T) { number.real = load_element<T>(source); });
  return number;
}

void write(const Number& number, bool wrap, DType dtype, void* target) {
  const long double real = number.real;
  switch (dtype) {
    case DType::bool_: return store_element(target, real != 0);
    case DType::float16:
    case DType::bfloat16: return store_element(target, encode_narrow_float(dtype, real));
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
      return store_element(target, static_cast<std::uint8_t>(encode_narrow_float(dtype, real)));
    case DType::complex64: store_element(target, static_cast<float>(number.imaginary), 1); [[fallthrough]];
    case DType::float32: return store_element(target, static_cast<float>(real));
    case DType::complex128: store_element(target, number.imaginary, 1); [[fallthrough]];
    case DType::float64: return store_element(target, static_cast<double>(real));
    default: break;
  }
  with_integer_type(dtype, [&]<typename T>(T) {
    if (!wrap) return store_element(target, saturate<T>(real));
    store_element(target, real < 0 ? static_cast<T>(static_cast<std::int64_t>(real))
                                   : static_cast<T>(static_cast<std::uint64_t>(real)));
  });
}

bool overflowed(long double before, long double after) {
  return std::isfinite(before) ? !std::isfinite(after) : std::isinf(before) && !std::isinf(after);
}

std::string describe(DType dtype, const Number& number) {
  const auto real = static_cast<double>(number.real);
  if (is_complex(dtype)) return fmt::format("({}{:+}j)", real, number.imaginary);
  return is_float(dtype) ? fmt::format("{}", real) : fmt::format("{:.0f}", number.real);
}

}  // namespace

NarrowEncoding narrow_encoding(DType dtype) {
  switch (dtype) {
    case DType::float16: return {10, -14, 0x7C00, 0x7E00, 0x8000};
    case DType::bfloat16: return {7, -126, 0x7F80, 0x7FC0, 0x8000};
    case DType::float8_e4m3fn: return {3, -6, 0x7F, 0x7F, 0x80};
    default: TK_ASSERT(dtype == DType::float8_e5m2); return {2, -14, 0x7C, 0x7E, 0x80};
  }
}

std::uint16_t encode_narrow_float(DType dtype, long double value) {
  const NarrowEncoding encoding = narrow_encoding(dtype);
  const unsigned sign = std::signbit(value) ? encoding.sign : 0;
  if (std::isnan(value)) return sign | encoding.nan;
  if (std::isinf(value)) return sign | encoding.overflow;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), encoding.min_exponent);
  // Counted in units of the last place. The leading one, or a carry out of it, adds to the exponent field.
  const auto units = std::lrint(std::scalbn(std::fabs(value), encoding.mantissa_bits - exponent));
  const auto code = (static_cast<long>(exponent - encoding.min_exponent) << encoding.mantissa_bits) + units;
  return sign | std::min<long>(code, encoding.overflow);
}

float decode_narrow_float(DType dtype, std::uint16_t bits) {
  const NarrowEncoding encoding = narrow_encoding(dtype);
  const unsigned code = bits & (encoding.sign - 1);
  float size = std::numeric_limits<float>::quiet_NaN();
  if (code < encoding.overflow) {
    const unsigned binade = std::max(code >> encoding.mantissa_bits, 1U) - 1;
    size = std::ldexp(static_cast<float>(code - (binade << encoding.mantissa_bits)),
                      static_cast<int>(binade) + encoding.min_exponent - encoding.mantissa_bits);
  } else if (code == encoding.overflow && code != encoding.nan) {
    size = std::numeric_limits<float>::infinity();
  }
  return (bits & encoding.sign) != 0 ? -size : size;
}

void cast_element(DType from, const void* source, DType to, void* target) {
  if (from == to) {
    std::memmove(target, source, itemsize(from));
  } else {
    write(read(from, source), is_integer(from), to, target);
  }
}

void cast_element_checked(DType from, const void* source, DType to, void* target) {
  const Number before = read(from, source);
  if (before.imaginary != 0 && !is_complex(to)) {
    fail(ErrorKind::type, "the complex value {} does not fit in {}", describe(from, before), dtype_name(to));
  }
  char result[16];
  write(before, false, to, result);
  const Number after = read(to, result);
  if (is_integer(to) ? !(std::fabs(before.real - after.real) < 1)
                     : to != DType::bool_ && (overflowed(before.real, after.real) ||
                                              overflowed(before.imaginary, after.imaginary))) {
    fail(std::isnan(before.real) ? ErrorKind::value : ErrorKind::overflow, "the value {} does not fit in {}",
         describe(from, before), dtype_name(to));
  }
  std::memcpy(target, result, itemsize(to));
}

}  // namespace tensorkiln
