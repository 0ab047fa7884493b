#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// ONNX's cast: like `expr::cast`, but unless the attribute `saturate` is 0, a float8 stops at its largest
/// value.
PrimExpr onnx_cast(const Call& call, DType dtype, const PrimExpr& x);

}  // namespace tensorkiln::ops
