// Compiling a function in each way that there is, and running the code under watch.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>

#include "compiler/device_kernels.h"
#include "compiler/pipeline.h"
#include "runtime/executor.h"
#include "support/guarded.h"
#include "tensorkiln/threads.h"

namespace tensorkiln::support {

using Tensors = std::vector<Tensor>;

/// Those whose float code differs. In each family, the better ones come later.
inline constexpr const char* targets[] = {"x86-64", "avx2", "avx512", "neon"};
inline constexpr std::string_view device_types[] = {"opencl", "cuda"};

struct Variant {
  const char* target;    ///< Or a type of device.
  std::string disabled;  ///< One pass, "all", or nothing.
  /// Whether to take only the target's vector width and tiles, and have LLVM express them in this CPU's
  /// instructions. That runs the schedules of machines that are not at hand.
  /// On a device, whether to take the schedules of a large GPU.
  bool borrowed = false;

  bool is_device() const { return std::ranges::count(device_types, std::string_view(target)) > 0; }
  bool runs_here() const { return borrowed || is_device() || host_runs(target); }
  std::string str() const {
    return target + (disabled.empty() ? "" : " without " + disabled) + (borrowed ? ", borrowed" : "");
  }
  Target description() const {
    if (is_device()) return device_description();
    Target result = choose_target(target);
    if (!borrowed) return result;
    const Target host = host_target();
    std::tie(result.name, result.isa, result.features, result.llvm) =
        std::tie(host.name, host.isa, host.features, host.llvm);
    for (Dot& dot : result.dots) dot.intrinsic = {};
    return result;
  }
  Target device_description() const {
    Target result = host_target();
    DeviceInfo& device = result.device.emplace(device_info(Device(target)));
    if (!borrowed) return result;
    const DeviceInfo large = compiler::reference_gpu(90);
    device.is_gpu = true;
    device.compute_units = large.compute_units;
    device.shared_bytes = std::min(device.shared_bytes, large.shared_bytes);
    return result;
  }
};

/// `TENSORKILN_TEST_DEVICE=opencl` or `cuda` runs the tests of generated code there instead of on the CPU.
inline const char* device_under_test() { return std::getenv("TENSORKILN_TEST_DEVICE"); }

/// Each target optimised; those that run here also not, and the others also borrowed.
inline std::vector<Variant> all_variants() {
  if (const char* device = device_under_test()) return {{device, "", true}};
  std::vector<Variant> variants;
  for (const char* target : targets) {
    variants.push_back({target});
    variants.push_back(host_runs(target) ? Variant{target, "all"} : Variant{target, "", true});
  }
  return variants;
}

class GeneratedCode {
 public:
  GeneratedCode(const expr::Function& function, const Variant& variant) {
    compiler::Settings settings;
    if (!variant.disabled.empty()) settings.disable = {variant.disabled};
    if (variant.is_device()) {
      settings.device = variant.target;
      // It stands in for guard pages.
      setenv("TENSORKILN_CHECK_ACCESSES", "1", 1);
    }
    compiler::Compiled compiled = compiler::compile_for(function, variant.description(), settings);
    report = std::move(compiled.report);
    if (!variant.runs_here()) return;
    // Every launch is made to look worth sharing out, however small.
    for (runtime::Step& step : compiled.plan.steps) {
      if (auto* launch = std::get_if<runtime::Launch>(&step)) launch->cost = 1'000'000;
    }
    executor_.emplace(std::move(compiled.plan));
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

  runtime::Report report;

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
