// Scheduling and generating the kernels of a module.
#pragma once

#include "compiler/compiler.h"
#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::compiler {

/// A kernel's code, which others may share, with the arguments that this one gives it.
struct Call {
  std::vector<expr::Tensor> tensors;  ///< Those that it reads.
  runtime::Launch launch;             ///< All but its buffers.
  KernelSummary summary;
};

struct KernelSet {
  std::unordered_map<const ir::Kernel*, Call> calls;
  runtime::CodeImage code;  ///< For the CPU,
  DeviceCode device_code;   ///< or else for the target's device.
};

/// Kernels of the same structure, such as a model's repeated layers, share their code. Distinct ones are
/// compiled in parallel. `phase` names the work for `Settings::progress`.
KernelSet build_kernels(const ir::Module& module, const Target& target, const Settings& settings,
                        std::string_view phase, bool runs_once = false);

}  // namespace tensorkiln::compiler
