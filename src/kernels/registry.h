// Precompiled operators, by name: those that have no sensible tensor expression.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "tensorkiln/dtype.h"

namespace tensorkiln::kernels {

/// A contiguous tensor in host memory, valid during the call. It may be unaligned.
struct Argument {
  void* data;
  DType dtype;
  std::span<const std::int64_t> shape;
};

/// Fills `outputs`, which already have their sizes. Many runs may call it at once, and it may throw.
using HostKernel = std::function<void(std::span<const Argument> inputs, std::span<const Argument> outputs)>;

/// Built in. It has no outputs, and says that its inputs will not be read again soon: see
/// `release_mapped_pages`.
inline constexpr const char* release_pages = "release_pages";

/// Defining a name again replaces it for plans loaded afterwards.
void define(const std::string& name, HostKernel kernel);

/// The error for an unknown name lists the known ones.
HostKernel find(const std::string& name);

}  // namespace tensorkiln::kernels
