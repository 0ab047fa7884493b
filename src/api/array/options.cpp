// The option structs of tensorkiln/ops.h, as the keywords that Python passes.
#include "tensorkiln/ops.h"

namespace tensorkiln::detail {

Attributes to_attributes(const ReduceOptions& options) {
  Attributes attributes = {{"keepdims", options.keepdims}, {"correction", options.correction}};
  if (options.axis) attributes["axis"] = *options.axis;
  if (options.dtype) attributes["dtype"] = std::string(dtype_name(*options.dtype));
  return attributes;
}

Attributes to_attributes(const ConvOptions& options) {
  return {{"stride", options.stride},
          {"padding", options.padding},
          {"dilation", options.dilation},
          {"groups", options.groups}};
}

Attributes to_attributes(const Integers& kernel_size, const PoolOptions& options) {
  return {{"kernel_size", kernel_size},     {"stride", options.stride},
          {"padding", options.padding},     {"dilation", options.dilation},
          {"ceil_mode", options.ceil_mode}, {"count_include_pad", options.count_include_pad}};
}

}  // namespace tensorkiln::detail
