// The operators that extensions have defined in this process.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/host_kernel.h"
#include "tensorkiln/custom_op.h"

namespace tensorkiln {

struct CustomOperator {
  std::string domain, type;
  int version;
  std::shared_ptr<detail::OperatorCode> code;

  /// What a saved plan calls `kernel` and `sizes_kernel`.
  std::string kernel_name() const;
  std::string sizes_kernel_name() const { return kernel_name() + ":sizes"; }

  /// Calls the shape function. Whatever it throws becomes an Error.
  std::vector<TensorDesc> infer(std::vector<TensorDesc> inputs, const Attributes& attributes) const;
  /// Calls the shape function on the real sizes, and then the kernel, which so never gets outputs other than
  /// those that it asked for, even from a plan made for another definition.
  kernels::HostKernel kernel() const;
  /// Calls both functions at once, with nothing to compile.
  std::vector<Tensor> call(std::span<const Tensor> inputs, const Attributes& attributes) const;
  /// The inputs -> for each output, its shape as a list of int64.
  kernels::HostKernel sizes_kernel() const;
};

/// Calls `watcher` with each operator that is defined, in order, those from before this call too.
void watch_custom_operators(std::function<void(const CustomOperator&)> watcher);

}  // namespace tensorkiln
