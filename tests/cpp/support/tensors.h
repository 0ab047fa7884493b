// Making and checking small tensors.
#pragma once

#include <vector>

#include "tensorkiln/tensor.h"

namespace tensorkiln::support {

/// 0, 1, 2, ...
inline Tensor counting(IntList shape) {
  Tensor result = empty(shape);
  for (std::int64_t i = 0; i < result.numel(); ++i) result.data<float>()[i] = static_cast<float>(i);
  return result;
}

inline std::vector<float> values(const Tensor& tensor) {
  const Tensor dense = tensor.clone();
  return {dense.data<float>(), dense.data<float>() + dense.numel()};
}

}  // namespace tensorkiln::support
