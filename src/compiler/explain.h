#pragma once

#include "compiler/kernel_set.h"

namespace tensorkiln::compiler {

/// The data behind `Program::explain`, for a module whose kernels and plan are built.
runtime::Report make_report(const ir::Module& code, const KernelSet& kernels, const runtime::Plan& plan,
                            const Target& target);

}  // namespace tensorkiln::compiler
