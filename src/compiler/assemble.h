// Putting kernels, buffers and run-time checks together as a plan.
#pragma once

#include "compiler/buffers.h"
#include "compiler/kernel_set.h"

namespace tensorkiln::compiler {

/// `constants` has each tensor that is read but is neither an input nor computed by `code`.
runtime::Plan assemble(const ir::Module& code, const KernelSet& kernels, const ConstantValues& constants);

}  // namespace tensorkiln::compiler
