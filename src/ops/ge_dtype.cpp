#include "ops/ge_dtype.h"

#include <utility>

#include "base/error.h"
#include "tensorkiln/ge/types.h"

namespace tensorkiln::ops {
namespace {

constexpr std::pair<ge::DataType, DType> dtypes[] = {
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

std::optional<DType> find_ge_dtype(std::int64_t code) {
  for (const auto& [theirs, ours] : dtypes) {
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
  for (const auto& [theirs, ours] : dtypes) {
    if (ours == dtype) return theirs;
  }
  fail(ErrorKind::type, "there is no DataType for {}", dtype_name(dtype));
}

}  // namespace tensorkiln::ops
