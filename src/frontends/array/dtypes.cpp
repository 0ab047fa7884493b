// The array API's dtype functions: `can_cast`, `isdtype`, `finfo` and `iinfo`.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/narrow_float.h"
#include "expr/complex.h"
#include "frontends/array/promotion.h"
#include "tensorkiln/ops.h"

namespace tensorkiln {
namespace {

struct Kind {
  std::string_view name;
  bool (*has)(DType);
};

constexpr auto kinds = std::to_array<Kind>({{"bool", [](DType t) { return t == DType::bool_; }},
                                            {"signed integer", is_signed_integer},
                                            {"unsigned integer", is_unsigned_integer},
                                            {"integral", is_integer},
                                            {"real floating", is_float},
                                            {"complex floating", is_complex},
                                            {"numeric", [](DType t) { return t != DType::bool_; }}});

template <typename T, typename Limits = std::numeric_limits<T>>
FloatInfo native_info() {
  return {8 * sizeof(T), Limits::epsilon(), Limits::max(), Limits::lowest(), Limits::min(), dtype_of<T>};
}

}  // namespace

bool can_cast(DType from, DType to) {
  return is_integer(from) == is_integer(to) && is_inexact(from) == is_inexact(to) &&
         result_type(from, to) == to;
}

bool isdtype(DType dtype, std::string_view kind) {
  const auto* const found = std::ranges::find(kinds, kind, &Kind::name);
  if (found == kinds.end())
    fail(ErrorKind::value, "isdtype: kind is '{}', expected a dtype or one of {}", kind,
         quoted_list(kinds, &Kind::name));
  return found->has(dtype);
}

FloatInfo finfo(DType dtype) {
  if (!is_inexact(dtype)) fail(ErrorKind::value, "finfo: {} is not a floating-point type", dtype_name(dtype));
  if (!is_narrow_float(dtype))
    return expr::part_dtype(dtype) == DType::float32 ? native_info<float>() : native_info<double>();
  const NarrowEncoding encoding = narrow_encoding(dtype);
  const double largest = largest_finite(dtype), smallest = std::ldexp(1.0, encoding.min_exponent);
  return {bit_width(dtype), std::ldexp(1.0, -encoding.mantissa_bits),
          largest,          encoding.sign != 0 ? -largest : smallest,
          smallest,         dtype};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) fail(ErrorKind::value, "iinfo: {} is not an integer type", dtype_name(dtype));
  const int bits = bit_width(dtype);
  const std::uint64_t largest = UINT64_MAX >> (64 - bits + (is_signed_integer(dtype) ? 1 : 0));
  return {bits, largest, is_signed_integer(dtype) ? -static_cast<std::int64_t>(largest) - 1 : 0, dtype};
}

}  // namespace tensorkiln
