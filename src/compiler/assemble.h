// Putting kernels, buffers and run-time checks together as a plan.
#pragma once

#include "compiler/buffers.h"
#include "compiler/kernel_set.h"
#include "compiler/optimised.h"

namespace tensorkiln::compiler {

/// `function` gives the ports, symbols and guards, and `constants` each tensor that is read but is neither an
/// input nor computed by `code`, which is arranged.
runtime::Plan assemble(const expr::Function& function, const Optimised& code, const KernelSet& kernels,
                       const ConstantValues& constants);

}  // namespace tensorkiln::compiler
