// Copies and casts between strided arrays in CPU memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensor/tensor_impl.h"

namespace tensorkiln {

struct StridedArray {
  std::byte* data;              ///< The first element. It need not be aligned.
  const std::int64_t* strides;  ///< In elements.
  DType dtype;
};

/// On any device. It does not wait for pending work.
inline StridedArray array_of(const Tensor& tensor) {
  return {impl_of(tensor).data, tensor.strides().data(), tensor.dtype()};
}

/// The shape has at least one element.
Extent extent_of(std::span<const std::int64_t> shape, const StridedArray& array);

/// Casts every element of `source` into `target`, as `cast_element` does. They must not overlap.
void strided_copy(std::span<const std::int64_t> shape, const StridedArray& target,
                  const StridedArray& source);

}  // namespace tensorkiln
