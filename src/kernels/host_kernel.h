// The interface of a precompiled operator.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "tensorkiln/attribute.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln::kernels {

/// A contiguous tensor in host memory, valid during the call. It may be unaligned.
struct Argument {
  void* data;
  DType dtype;
  std::span<const std::int64_t> shape;
};

/// Fills `outputs`, which already have their sizes. Many runs may call it at once, and it may throw.
using HostKernel = std::function<void(std::span<const Argument> inputs, std::span<const Argument> outputs,
                                      const Attributes& attributes)>;

}  // namespace tensorkiln::kernels
