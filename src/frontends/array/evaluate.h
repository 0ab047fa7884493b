// One use of an operator's definition: traced, or computed now by a kernel from a cache.
#pragma once

#include <span>

#include "frontends/array/operands.h"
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

/// The first `outputs` outputs of `op`, whose own ports are ignored, or with 0 all that it gives. They are
/// traced if any input is, or if `traced`. An undefined input is left out, and a weak one is a constant.
///
/// Otherwise the kernel is compiled for any sizes, unless the definition needs to know them, or the values of
/// its small inputs. Kernels are cached by the definition's identity.
TENSORKILN_API Operands evaluate(const graph::Operator& op, std::span<const Operand> inputs,
                                 std::size_t outputs, bool traced = false);

}  // namespace tensorkiln::array
