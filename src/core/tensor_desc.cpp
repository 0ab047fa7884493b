#include "tensorkiln/tensor_desc.h"

#include "core/dtype.h"
#include "core/symbolic.h"

namespace tensorkiln {

std::string TensorDesc::str() const { return std::string(short_name(dtype)) + to_string(shape); }

}  // namespace tensorkiln
