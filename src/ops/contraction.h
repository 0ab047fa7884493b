// Contractions: matrix products and convolutions. Each is a separate tensor, in the accumulator's dtype,
// whose element is exactly sum(a(...) * b(...)), which is the form that the contraction template matches.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// Narrow floats are multiplied as float32, and integers of 8 or 16 bits as int32.
PrimExpr sum_of_products(const PrimExpr& a, const PrimExpr& b, const std::vector<Dim>& axes);

/// NumPy's matmul.
expr::Tensor matmul(Call& call, const expr::Tensor& a, const expr::Tensor& b);

/// The convolution that the call's attributes describe, with no bias.
expr::Tensor convolve(Call& call, const expr::Tensor& x, const expr::Tensor& w);

/// The usual epilogue: adds input `bias`, if it is present, along `axis`, and casts to `dtype`.
expr::Tensor add_bias(Call& call, const expr::Tensor& sums, std::size_t bias, int axis, DType dtype);

}  // namespace tensorkiln::ops
