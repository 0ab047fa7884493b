// Tensor expressions in, a plan with machine code out.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "expr/function.h"
#include "runtime/saved_program.h"

namespace tensorkiln::ir {
struct Module;
}  // namespace tensorkiln::ir

namespace tensorkiln::compiler {

/// What a program's weight store knows, so that a compile can share what earlier ones have packed.
struct KnownWeights {
  /// Of the graph's tensors.
  std::map<MemoryIdentity, runtime::WeightId> ids;
  /// The constants of the plans so far.
  std::unordered_map<runtime::WeightId, Tensor> forms;
  /// For the weights that those hold in panels.
  std::map<MemoryIdentity, std::int64_t> panel_widths;
};

struct Settings {
  /// For `choose_target`.
  std::string target;
  /// Optimisation passes to switch off, by name; "all" for every one. The error for another name lists them.
  std::vector<std::string> disable;
  /// The most threads to compile and pack weights on; 0 for the whole pool.
  int threads = 0;
  /// Whether kernels may be taken from the disk cache, and added to it.
  bool cache = false;
  /// Told, on the calling thread, that `done` of the `total` parts of a phase are finished. It may throw to
  /// cancel.
  std::function<void(std::string_view phase, std::int64_t done, std::int64_t total)> progress;
  /// Where the plan runs. Constants are folded on the CPU in any case.
  Device device{};
  /// If null, nothing is shared, and `Compiled::packing` has no ids.
  const KnownWeights* weights = nullptr;
  /// Whether to leave the packing of weights to whoever loads the plan. The plan then shares the function's
  /// constants, and the packed ones are left unfilled.
  bool defers_packing = false;
  /// If set, may change the stages before any pass does.
  std::function<void(ir::Module&)> instrument{};
};

struct Compiled {
  /// Its constants are packed, in memory that is not the function's.
  runtime::Plan plan;
  runtime::Report report;
  /// The constants of its plan are the function's own.
  runtime::WeightPacking packing;
};

Compiled compile(const expr::Function& function, const Settings& settings);

}  // namespace tensorkiln::compiler
