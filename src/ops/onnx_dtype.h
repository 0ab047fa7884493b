#pragma once

#include <cstdint>

#include "tensorkiln/dtype.h"

namespace tensorkiln::ops {

/// The dtype for a value of ONNX's TensorProto.DataType. The error for one that has none names it.
DType dtype_from_onnx(std::int64_t code);
std::int64_t onnx_code_of(DType dtype);

}  // namespace tensorkiln::ops
