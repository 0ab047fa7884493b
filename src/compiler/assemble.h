// Putting kernels, buffers and run-time checks together as a plan.
#pragma once

#include <unordered_map>

#include "compiler/kernel_set.h"

namespace tensorkiln::compiler {

using ConstantValues = std::unordered_map<const expr::TensorNode*, Tensor>;

/// `function` gives the ports, symbols and guards, and `constants` each tensor that is read but is neither an
/// input nor computed by a unit.
runtime::Plan assemble(const expr::Function& function, std::span<const passes::Unit> units,
                       const KernelSet& kernels, const ConstantValues& constants);

}  // namespace tensorkiln::compiler
