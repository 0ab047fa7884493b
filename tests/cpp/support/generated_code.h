// Compiling a function in each way that there is, and running the code under watch.
#pragma once

#include <optional>

#include "compiler/pipeline.h"
#include "runtime/executor.h"
#include "runtime/loader.h"
#include "support/guarded.h"
#include "tensorkiln/threads.h"

namespace tensorkiln::support {

using Tensors = std::vector<Tensor>;

/// In each family, the better ones come later.
inline constexpr const char* targets[] = {"x86-64", "avx2", "avx512", "neon"};

struct Variant {
  const char* target;
  std::string disabled;  ///< One pass, "all", or nothing.
  /// Whether to take only the target's vector width and tiles, and have LLVM express them in this CPU's
  /// instructions. That runs the schedules of machines that are not at hand.
  bool borrowed = false;

  bool runs_here() const { return borrowed || runtime::host_runs(target); }
  std::string str() const {
    return target + (disabled.empty() ? "" : " without " + disabled) + (borrowed ? ", borrowed" : "");
  }
  schedule::Target description() const {
    schedule::Target result = schedule::describe_target(target);
    if (borrowed) result.name = compiler::host_target().name;
    return result;
  }
};

/// Each target optimised; those that run here also not, and the others also borrowed.
inline std::vector<Variant> all_variants() {
  std::vector<Variant> variants;
  for (const char* target : targets) {
    variants.push_back({target});
    variants.push_back(runtime::host_runs(target) ? Variant{target, "all"} : Variant{target, "", true});
  }
  return variants;
}

class GeneratedCode {
 public:
  GeneratedCode(const expr::Function& function, const Variant& variant) {
    compiler::Settings settings;
    if (!variant.disabled.empty()) settings.disable = {variant.disabled};
    auto [plan, text, weights] = compiler::compile_for(function, variant.description(), settings);
    explanation = std::move(text);
    if (!variant.runs_here()) return;
    // Every launch is made to look worth sharing out, however small.
    for (runtime::Step& step : plan.steps) {
      if (auto* launch = std::get_if<runtime::Launch>(&step)) launch->cost = 1'000'000;
    }
    executor_.emplace(std::move(plan));
  }

  const runtime::Executor& executor() const { return executor_.value(); }

  /// Runs twice, on one thread with a guard page after every tensor and on two with one before, and expects
  /// the same bits. The outputs have the shapes and dtypes of `like`.
  Tensors run(const Tensors& inputs, const Tensors& like) const {
    Tensors outputs = run(inputs, like, Edge::end, 1);
    const Tensors again = run(inputs, like, Edge::start, 2);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      EXPECT_TRUE(same_bytes(outputs[i], again[i])) << "output " << i << " differs between two runs";
    return outputs;
  }

  std::string explanation;

 private:
  Tensors run(const Tensors& inputs, const Tensors& like, Edge edge, int threads) const {
    Tensors copies, outputs;
    for (const Tensor& input : inputs) copies.push_back(guarded_copy(input, edge));
    for (const Tensor& output : like) outputs.push_back(guarded_empty(output.shape(), output.dtype(), edge));
    const int usual = get_num_threads();
    set_num_threads(threads);
    executor().run(copies, outputs);
    set_num_threads(usual);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      EXPECT_TRUE(same_bytes(inputs[i], copies[i])) << "input " << i << " was written";
    return outputs;
  }

  std::optional<runtime::Executor> executor_;
};

/// Compiles every variant, and calls `check` with the code of those that run here.
inline void for_each_variant(const expr::Function& function, FunctionRef<void(const GeneratedCode&)> check) {
  for (const Variant& variant : all_variants()) {
    SCOPED_TRACE(variant.str());
    const GeneratedCode code(function, variant);
    if (variant.runs_here()) check(code);
  }
}

}  // namespace tensorkiln::support
