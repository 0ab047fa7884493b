#include "base/dtype.h"

#include <array>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace tensorkiln {
namespace {

struct Facts {
  std::string_view name;
  std::string_view short_name;
  int bits;
};

constexpr std::array<Facts, dtype_count> facts = {{
    {"bool", "bool", 8},
    {"int8", "i8", 8},
    {"int16", "i16", 16},
    {"int32", "i32", 32},
    {"int64", "i64", 64},
    {"uint8", "u8", 8},
    {"uint16", "u16", 16},
    {"uint32", "u32", 32},
    {"uint64", "u64", 64},
    {"float16", "f16", 16},
    {"bfloat16", "bf16", 16},
    {"float32", "f32", 32},
    {"float64", "f64", 64},
    {"float8_e4m3fn", "f8e4m3fn", 8},
    {"float8_e5m2", "f8e5m2", 8},
    {"complex64", "c64", 64},
    {"complex128", "c128", 128},
    {"int4", "i4", 4},
    {"int2", "i2", 2},
    {"uint4", "u4", 4},
    {"uint2", "u2", 2},
    {"float4_e2m1fn", "f4e2m1fn", 4},
    {"float6_e2m3fn", "f6e2m3fn", 6},
    {"float6_e3m2fn", "f6e3m2fn", 6},
    {"float8_e4m3fnuz", "f8e4m3fnuz", 8},
    {"float8_e5m2fnuz", "f8e5m2fnuz", 8},
    {"float8_e8m0fnu", "f8e8m0fnu", 8},
}};

}  // namespace

std::string_view dtype_name(DType dtype) noexcept { return facts[static_cast<int>(dtype)].name; }
std::string_view short_name(DType dtype) noexcept { return facts[static_cast<int>(dtype)].short_name; }
int bit_width(DType dtype) noexcept { return facts[static_cast<int>(dtype)].bits; }
std::int64_t itemsize(DType dtype) noexcept { return (facts[static_cast<int>(dtype)].bits + 7) / 8; }

DType dtype_from_name(std::string_view name) {
  for (int i = 0; i < dtype_count; ++i) {
    if (facts[i].name == name) return static_cast<DType>(i);
  }
  fail(ErrorKind::type, "unknown dtype '{}': the dtypes are {}", name, join(facts, ", ", &Facts::name));
}

}  // namespace tensorkiln
