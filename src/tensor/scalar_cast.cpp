#include "tensor/scalar_cast.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "base/dtype.h"
#include "base/error.h"
#include "base/narrow_float.h"
#include "base/unaligned.h"
#include "os/float_mode.h"

namespace tensorkiln {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "a long double must hold any 64-bit integer");

/// Any element, exactly.
struct Number {
  long double real = 0;
  double imaginary = 0;
};

Number read(DType dtype, const void* source) {
  switch (dtype) {
    case DType::bool_: return {load_element<std::uint8_t>(source) != 0 ? 1.0L : 0.0L};
    case DType::float32: return {load_element<float>(source)};
    case DType::float64: return {load_element<double>(source)};
    case DType::complex64: return {load_element<float>(source), load_element<float>(source, 1)};
    case DType::complex128: return {load_element<double>(source), load_element<double>(source, 1)};
    default: break;
  }
  std::uint64_t bits = 0;
  std::memcpy(&bits, source, itemsize(dtype));
  if (is_float(dtype)) return {decode_narrow_float(dtype, static_cast<std::uint16_t>(bits))};
  const int spare = 64 - bit_width(dtype);
  if (is_unsigned_integer(dtype)) return {static_cast<long double>(bits << spare >> spare)};
  return {static_cast<long double>(static_cast<std::int64_t>(bits << spare) >> spare)};
}

std::uint64_t encode_integer(DType dtype, long double value, bool wrap) {
  const std::uint64_t mask = ~0ULL >> (64 - bit_width(dtype));
  if (!wrap) {
    const auto highest = static_cast<long double>(is_signed_integer(dtype) ? mask / 2 : mask);
    value = std::isnan(value) ? 0 : std::clamp(value, is_signed_integer(dtype) ? -highest - 1 : 0, highest);
  }
  return mask & (value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                           : static_cast<std::uint64_t>(value));
}

void write(const Number& number, bool wrap, DType dtype, void* target) {
  const long double real = number.real;
  switch (dtype) {
    case DType::bool_: return store_element(target, real != 0);
    case DType::complex64: store_element(target, static_cast<float>(number.imaginary), 1); [[fallthrough]];
    case DType::float32: return store_element(target, static_cast<float>(real));
    case DType::complex128: store_element(target, number.imaginary, 1); [[fallthrough]];
    case DType::float64: return store_element(target, static_cast<double>(real));
    default: break;
  }
  const std::uint64_t bits =
      is_float(dtype) ? encode_narrow_float(dtype, real) : encode_integer(dtype, real, wrap);
  std::memcpy(target, &bits, itemsize(dtype));
}

/// For a dtype that hides an overflow, having no infinity or NaN: whether rounding would pass its largest
/// value.
bool is_out_of_reach(DType dtype, long double value) {
  if (!is_narrow_float(dtype)) return false;
  const NarrowEncoding encoding = narrow_encoding(dtype);
  if (encoding.overflow != encoding.largest) return false;
  const float largest = largest_finite(dtype);
  return !(std::fabs(value) < largest + (largest - decode_narrow_float(dtype, encoding.largest - 1)) / 2);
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

void cast_element(DType from, const void* source, DType to, void* target) {
  if (from == to) {
    std::memmove(target, source, itemsize(from));
  } else {
    const FloatMode mode;
    write(read(from, source), is_integer(from), to, target);
  }
}

void cast_element_checked(DType from, const void* source, DType to, void* target) {
  const FloatMode mode;
  const Number before = read(from, source);
  if (before.imaginary != 0 && !is_complex(to)) {
    fail(ErrorKind::type, "the complex value {} does not fit in {}", describe(from, before), dtype_name(to));
  }
  char result[16];
  write(before, false, to, result);
  const Number after = read(to, result);
  if (is_integer(to) ? !(std::fabs(before.real - after.real) < 1)
                     : to != DType::bool_ && (overflowed(before.real, after.real) ||
                                              overflowed(before.imaginary, after.imaginary) ||
                                              is_out_of_reach(to, before.real))) {
    fail(std::isnan(before.real) ? ErrorKind::value : ErrorKind::overflow, "the value {} does not fit in {}",
         describe(from, before), dtype_name(to));
  }
  std::memcpy(target, result, itemsize(to));
}

}  // namespace tensorkiln
