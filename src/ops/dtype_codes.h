// The numbers by which ONNX and Graph Engine name dtypes.
#pragma once

#include <cstdint>
#include <optional>

#include "tensorkiln/dtype.h"

namespace tensorkiln::ops {

/// The dtype for a value of ONNX's TensorProto.DataType. The error for one that has none names it.
TENSORKILN_API DType dtype_from_onnx(std::int64_t code);
TENSORKILN_API std::int64_t onnx_code_of(DType dtype);

/// The dtype for a value of Graph Engine's DataType, if there is one.
std::optional<DType> find_ge_dtype(std::int64_t code);
/// The same, or an Error.
DType dtype_from_ge(std::int64_t code);
std::int64_t dtype_to_ge(DType dtype);

}  // namespace tensorkiln::ops
