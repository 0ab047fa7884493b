#include "ops/dtype_codes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "tensorkiln/ge/types.h"

namespace tensorkiln::ops {
namespace {

/// Indexed by ONNX's code, under the names that NumPy and ml_dtypes use.
// clang-format off
constexpr std::array<std::string_view, 29> onnx_names = {
    "undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16",
    "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2",
    "float6_e2m3fn", "float6_e3m2fn"};
// clang-format on

constexpr std::pair<ge::DataType, DType> ge_dtypes[] = {
    {ge::DT_FLOAT, DType::float32},
    {ge::DT_FLOAT16, DType::float16},
    {ge::DT_INT8, DType::int8},
    {ge::DT_INT32, DType::int32},
    {ge::DT_UINT8, DType::uint8},
    {ge::DT_INT16, DType::int16},
    {ge::DT_UINT16, DType::uint16},
    {ge::DT_UINT32, DType::uint32},
    {ge::DT_INT64, DType::int64},
    {ge::DT_UINT64, DType::uint64},
    {ge::DT_DOUBLE, DType::float64},
    {ge::DT_BOOL, DType::bool_},
    {ge::DT_COMPLEX64, DType::complex64},
    {ge::DT_COMPLEX128, DType::complex128},
    {ge::DT_BF16, DType::bfloat16},
    {ge::DT_FLOAT8_E5M2, DType::float8_e5m2},
    {ge::DT_FLOAT8_E4M3FN, DType::float8_e4m3fn},
};

}  // namespace

DType dtype_from_onnx(std::int64_t code) {
  if (code <= 0 || code >= std::ssize(onnx_names))
    fail(ErrorKind::value, "{} is not an ONNX element type", code);
  for (int i = 0; i < dtype_count; ++i) {
    if (dtype_name(static_cast<DType>(i)) == onnx_names[code]) return static_cast<DType>(i);
  }
  fail(ErrorKind::unsupported, "the element type {} is not supported", onnx_names[code]);
}

std::int64_t onnx_code_of(DType dtype) {
  return std::ranges::find(onnx_names, dtype_name(dtype)) - onnx_names.begin();
}

std::optional<DType> find_ge_dtype(std::int64_t code) {
  for (const auto& [theirs, ours] : ge_dtypes) {
    if (theirs == code) return ours;
  }
  return std::nullopt;
}

DType dtype_from_ge(std::int64_t code) {
  const std::optional<DType> dtype = find_ge_dtype(code);
  if (!dtype) fail(ErrorKind::type, "the DataType {} is not supported", code);
  return *dtype;
}

std::int64_t dtype_to_ge(DType dtype) {
  for (const auto& [theirs, ours] : ge_dtypes) {
    if (ours == dtype) return theirs;
  }
  fail(ErrorKind::type, "there is no DataType for {}", dtype_name(dtype));
}

}  // namespace tensorkiln::ops
