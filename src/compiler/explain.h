#pragma once

#include "compiler/kernel_set.h"

namespace tensorkiln::compiler {

/// The text of `Program::explain`: a summary, and then each launch with what it fused and why it fused no
/// more.
std::string explain(const ir::Module& code, const KernelSet& kernels, const runtime::Plan& plan,
                    const Target& target);

}  // namespace tensorkiln::compiler
