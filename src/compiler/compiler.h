// Tensor expressions in, a plan with machine code out.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "expr/function.h"
#include "runtime/plan.h"

namespace tensorkiln::compiler {

struct Settings {
  /// "x86-64", "avx2", "avx512" or "neon". Empty means `TENSORKILN_TARGET` if that is set, or else this CPU.
  std::string target;
  /// Optimisation passes to switch off, by name; "all" for every one. The error for another name lists them.
  std::vector<std::string> disable;
  /// The most threads to compile and pack weights on; 0 for the whole pool.
  int threads = 0;
  /// Told, on the calling thread, that `done` of the `total` parts of a phase are finished. It may throw to
  /// cancel.
  std::function<void(std::string_view phase, std::int64_t done, std::int64_t total)> progress;
};

struct Compiled {
  /// Its constants are packed, in memory of their own: it refers to none of the function's.
  runtime::Plan plan;
  /// The kernels, what each fused, the arena's size, and what did not fuse and why.
  std::string explanation;
};

Compiled compile(const expr::Function& function, const Settings& settings);

}  // namespace tensorkiln::compiler
