// What the library needs of a TensorDesc beyond the public interface.
#pragma once

#include "tensorkiln/tensor_desc.h"

namespace tensorkiln {

/// Throws unless the sizes are not negative, and each range is not empty and is that of a dimension in the
/// shape. Puts the ranges in the shape's order, so that equal descriptions compare equal.
TENSORKILN_API void normalize_ranges(TensorDesc& desc);

}  // namespace tensorkiln
