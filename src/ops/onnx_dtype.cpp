#include "ops/onnx_dtype.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"

namespace tensorkiln::ops {
namespace {

// By code, under the names that NumPy and ml_dtypes use.
constexpr std::array<std::string_view, 29> names = {"undefined",
                                                    "float32",
                                                    "uint8",
                                                    "int8",
                                                    "uint16",
                                                    "int16",
                                                    "int32",
                                                    "int64",
                                                    "string",
                                                    "bool",
                                                    "float16",
                                                    "float64",
                                                    "uint32",
                                                    "uint64",
                                                    "complex64",
                                                    "complex128",
                                                    "bfloat16",
                                                    "float8_e4m3fn",
                                                    "float8_e4m3fnuz",
                                                    "float8_e5m2",
                                                    "float8_e5m2fnuz",
                                                    "uint4",
                                                    "int4",
                                                    "float4_e2m1fn",
                                                    "float8_e8m0fnu",
                                                    "uint2",
                                                    "int2",
                                                    "float6_e2m3fn",
                                                    "float6_e3m2fn"};

}  // namespace

DType dtype_from_onnx(std::int64_t code) {
  if (code <= 0 || code >= std::ssize(names)) fail(ErrorKind::value, "{} is not an ONNX element type", code);
  for (int i = 0; i < dtype_count; ++i) {
    if (dtype_name(static_cast<DType>(i)) == names[code]) return static_cast<DType>(i);
  }
  fail(ErrorKind::unsupported, "the element type {} is not supported", names[code]);
}

std::int64_t onnx_code_of(DType dtype) { return std::ranges::find(names, dtype_name(dtype)) - names.begin(); }

}  // namespace tensorkiln::ops
