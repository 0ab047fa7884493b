// Scheduling and generating the kernels of a module.
#pragma once

#include <chrono>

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

/// A module whose kernels compute constants, and so run once.
struct Preparation {
  const ir::Module& module;
  Target target;
  /// How long `finish` may take on one thread, if it may be called early.
  std::optional<std::chrono::duration<double>> duration;
  /// Is given its kernels, on the calling thread. If `is_early`, other threads are still compiling the rest.
  std::function<void(const KernelSet& kernels, bool is_early)> finish;
};

/// Kernels of the same structure, such as a model's repeated layers, share their code. Threads take the
/// distinct ones from one queue: the preparation's, and then the module's, longest first.
KernelSet build_kernels(const ir::Module& module, const Target& target, const Settings& settings,
                        const Preparation& preparation);

}  // namespace tensorkiln::compiler
