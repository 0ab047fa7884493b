// What the compiler decided, as data. `Program::explain` renders it as text.
#pragma once

#include <optional>

#include "base/kernel_summary.h"
#include "tensorkiln/tensor_desc.h"

namespace tensorkiln::runtime {

/// Describes one plan.
struct Report {
  struct Step {
    enum class Kind { launch, host_call, branch, loop, update };

    Kind kind;
    std::vector<TensorDesc> outputs{};   ///< For an update, the new rows.
    std::vector<std::string> origins{};  ///< The graph nodes that it computes.

    // A launch.
    int kernel = 0;  ///< Launches with the same number share their code.
    KernelSummary summary{};
    std::string why_not_fused{};  ///< Into its readers. Empty for a result.
    bool flushes_subnormals = false;

    // A host call.
    std::string name{};
    bool copies_to_cpu = false;  ///< Whether its operands are on a device.

    // A branch or a loop.
    std::vector<Step> body{}, else_body{};

    // An update, as in the plan.
    int input = 0, output = 0, axis = 0;
    bool overwrites = false;  ///< Whether the rows take the place of some of the input's.
  };

  /// If not empty, why nothing is compiled until a run. The rest is then empty.
  std::string deferred_because{};
  std::string target{};
  std::int64_t launches = 0, kernels = 0, code_bytes = 0, weight_bytes = 0;
  Dim arena_bytes = 0;
  bool has_dots = false;  ///< Whether any kernel has integer dot products.
  std::vector<Step> steps{};
};

/// The variants that a program has compiled for runs that its own plan does not serve.
struct VariantsReport {
  struct Variant {
    bool separates_dims;  ///< Whether inputs that share a dimension's name may differ in it.
    bool is_general;      ///< Whether it allows for the rare sizes that lowering otherwise assumes away.
    std::vector<std::int64_t> key;  ///< The values that it is specialised on.
    Report report;
  };

  std::int64_t compiled = 0;
  std::vector<Variant> kept{};  ///< The last used first.
};

struct ProgramReport {
  Report main;
  /// Empty if the program has compiled none, and specialises on no value.
  std::optional<VariantsReport> variants{};
};

std::string to_text(const ProgramReport& report);

}  // namespace tensorkiln::runtime
