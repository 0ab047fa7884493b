// Copies and casts between strided arrays in CPU memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkiln/dtype.h"

namespace tensorkiln {

struct StridedArray {
  std::byte* data;              ///< The first element. It need not be aligned.
  const std::int64_t* strides;  ///< In elements.
  DType dtype;
};

/// Casts every element of `source` into `target`, as `cast_element` does. They must not overlap.
void strided_copy(std::span<const std::int64_t> shape, const StridedArray& target,
                  const StridedArray& source);

}  // namespace tensorkiln
