// NumPy's basic indexing.
#pragma once

#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// One item between the brackets of `t[1, 2:8:3, ..., None]`.
struct Subscript {
  enum class Kind { index, slice, ellipsis, new_axis };
  Kind kind;
  std::int64_t start;  ///< Also the index.
  std::int64_t stop;
  std::int64_t step;
};

/// The view that the items select.
TENSORKILN_API Tensor subscript(const Tensor& tensor, std::span<const Subscript> items);

}  // namespace tensorkiln
