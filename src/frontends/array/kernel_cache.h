// Compiled single operators.
#pragma once

#include <span>

#include "graph/definition.h"
#include "graph/graph.h"

namespace tensorkiln::array {

/// How much of an input its kernel is specialised on, beside the dtype and the rank.
enum class Fixed : char { nothing, shape, values };

struct KernelCall {
  const graph::Operator& op;  ///< Its ports are ignored.
  std::span<const Tensor> inputs;
  std::span<const Fixed> fixed;  ///< Inputs past its end have nothing fixed.
  std::size_t outputs = 1;       ///< 0 is as many as the definition gives.
};

/// Runs the operator, compiling it if the bounded cache has no such kernel. Any thread may call it.
std::vector<Tensor> run_kernel(const KernelCall& call);

/// The same, but gives nothing if the definition refuses these inputs, as it may for want of a size or a
/// value. That too is remembered.
std::optional<std::vector<Tensor>> try_kernel(const KernelCall& call);

}  // namespace tensorkiln::array
