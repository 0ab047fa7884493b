// Scheduling and generating the kernels of a list of units.
#pragma once

#include "compiler/compiler.h"
#include "passes/row_groups.h"

namespace tensorkiln::compiler {

/// A unit's kernel, with the arguments that this unit gives it.
struct Call {
  std::vector<expr::Tensor> tensors;  ///< The last is written.
  runtime::Launch launch;             ///< All but its buffers.
  std::string summary;
};

struct KernelSet {
  std::vector<Call> calls;  ///< One for each unit.
  runtime::CodeImage code;  ///< For the CPU,
  DeviceCode device_code;   ///< or else for the target's device.
};

/// Units of the same structure, such as a model's repeated layers, share one kernel. Distinct kernels are
/// compiled in parallel. `phase` names the work for `Settings::progress`.
KernelSet build_kernels(std::span<const passes::Unit> units, const Target& target, const Settings& settings,
                        std::string_view phase);

}  // namespace tensorkiln::compiler
