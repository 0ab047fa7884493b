// Fourier transforms of real and complex tensors.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

struct FftOptions {
  Dim length;  ///< The signal is cut or padded to it.
  bool inverse = false;
  /// The side, if either, that holds the first half of a Hermitian signal. The other side is then real.
  enum class Half { neither, input, output } half = Half::neither;
  /// The sums are divided by the length to this power.
  double normalization = 0;
};

/// Along `axis` of `x`, which is float32, float64 or complex.
expr::Tensor fft(Call& call, const expr::Tensor& x, int axis, const FftOptions& options);

}  // namespace tensorkiln::ops
