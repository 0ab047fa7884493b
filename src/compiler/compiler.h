// Tensor expressions in, a plan with machine code out.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "expr/function.h"
#include "runtime/plan.h"
#include "runtime/report.h"

namespace tensorkiln::compiler {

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
  /// Whether to leave the packing of weights to whoever loads the plan: see `Compiled::packing`.
  bool defers_packing = false;
};

/// For the address of a constant's first element, a tensor equal to it that is one of the plan's constants,
/// or is computed from one.
using HeldWeights = std::unordered_map<const void*, expr::Tensor>;

struct Compiled {
  /// Its constants are packed, in memory of their own: it refers to none of the function's.
  runtime::Plan plan;
  runtime::Report report;
  /// Those of the function's constants that can be read back from the plan.
  HeldWeights weights;
  /// If packing was deferred, the plan that does it, on the target. `plan` then shares the function's
  /// constants, and has an unfilled tensor in the place of each of this one's outputs: those are `unfilled`.
  runtime::Plan packing;
  std::vector<Tensor> unfilled;
};

Compiled compile(const expr::Function& function, const Settings& settings);

/// The outputs of a function that has no inputs.
std::vector<Tensor> evaluate(const expr::Function& function);

}  // namespace tensorkiln::compiler
