// The reference interpreter, which defines what tensor expressions mean.
#pragma once

#include <map>
#include <unordered_map>

#include "expr/function.h"
#include "kernels/host_kernel.h"

namespace tensorkiln::expr {

/// Values of tensors and symbols.
struct Environment {
  std::unordered_map<const TensorNode*, tensorkiln::Tensor> tensors;  ///< Contiguous.
  std::map<std::string, std::int64_t> symbols;
};

/// The tensor whose elements are `body` over `axes`. Each tensor that it reads is a constant or is in the
/// environment. Every read is bounds-checked.
tensorkiln::Tensor interpret(std::span<const Dim> axes, const PrimExpr& body, const Environment& environment);

std::int64_t interpret(const Dim& dim, const Environment& environment);

/// The function's outputs, given its inputs in order; an undefined one takes its fallback. `find_kernel`
/// serves the host calls that have only a name.
std::vector<tensorkiln::Tensor> interpret(const Function& function,
                                          std::span<const tensorkiln::Tensor> inputs,
                                          kernels::HostKernel (*find_kernel)(const std::string&) = nullptr);

}  // namespace tensorkiln::expr
