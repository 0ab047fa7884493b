#include "core/dtype.h"

#include <array>
#include <string>

#include "core/error.h"

namespace tensorkiln {
namespace {

struct Facts {
  std::string_view name;
  std::string_view short_name;
  int bytes;
};

constexpr std::array<Facts, dtype_count> facts = {{
    {"bool", "bool", 1},
    {"int8", "i8", 1},
    {"int16", "i16", 2},
    {"int32", "i32", 4},
    {"int64", "i64", 8},
    {"uint8", "u8", 1},
    {"uint16", "u16", 2},
    {"uint32", "u32", 4},
    {"uint64", "u64", 8},
    {"float16", "f16", 2},
    {"bfloat16", "bf16", 2},
    {"float32", "f32", 4},
    {"float64", "f64", 8},
    {"float8_e4m3fn", "f8e4m3fn", 1},
    {"float8_e5m2", "f8e5m2", 1},
    {"complex64", "c64", 8},
    {"complex128", "c128", 16},
}};

}  // namespace

std::string_view dtype_name(DType dtype) noexcept { return facts[static_cast<int>(dtype)].name; }
std::string_view short_name(DType dtype) noexcept { return facts[static_cast<int>(dtype)].short_name; }
std::int64_t itemsize(DType dtype) noexcept { return facts[static_cast<int>(dtype)].bytes; }

DType dtype_from_name(std::string_view name) {
  for (int i = 0; i < dtype_count; ++i) {
    if (facts[i].name == name) return static_cast<DType>(i);
  }
  std::string known;
  for (const Facts& entry : facts) known.append(known.empty() ? "" : ", ").append(entry.name);
  fail(ErrorKind::type, "unknown dtype '{}': the dtypes are {}", name, known);
}

}  // namespace tensorkiln
