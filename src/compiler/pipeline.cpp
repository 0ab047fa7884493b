#include "compiler/pipeline.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "compiler/diagnostics.h"
#include "passes/passes.h"

namespace tensorkiln::compiler {
namespace {

using namespace passes;

struct Pass {
  /// For `disable=` and `TENSORKILN_DUMP`. Several may share one.
  std::string_view name;
  void (*run)(Module&, const Target&);
  enum { everywhere, cpu_only, required } use = everywhere;
  std::string_view needs{};  ///< Another that it does not run without.
};

constexpr auto all_passes = std::to_array<Pass>({
    // It decides which buffers a caller may pass.
    {"updates", find_updates, Pass::required},
    {"complex", split_complex, Pass::required},
    // So that fusion meets formulas and operators in the same shape: one reduction to a stage.
    {"hoisting", isolate_reductions},
    // While each product is a stage of its own, and its operands' scales are still in sight.
    {"quantising", quantise_activations, Pass::cpu_only, "integers"},
    {"integers", extract_integer_products, Pass::cpu_only},
    {"narrowing", narrow_stages},
    {"fusion", fuse},
    // After fusion, which shows the rows that are read.
    {"narrowing", drop_stacks},
    {"siblings", split_fused_projections, Pass::cpu_only, "fusion"},
    {"integers", simplify_requantising, Pass::cpu_only},
    {"attention", fuse_attention, Pass::cpu_only, "fusion"},
    // After fusion, when transposes are only indices, and only tensors that will be stored are left.
    {"layout", split_reshaped_axes},
    {"forms", recognise_forms, Pass::required},
    {"splitting", split_keys, Pass::cpu_only},
    {"layout", choose_layouts},
    // After layout, which fixes the order of a contraction's columns and the strides of its rows.
    {"packing", choose_dots, Pass::cpu_only},
    {"packing", pack_operands},
    {"fusion", fuse_into_packing},
    // After packing, which fixes the order of the terms.
    {"splitting", split_reductions},
    // After packing, since it keeps the packed convolution to fall back on.
    {"winograd", use_winograd, Pass::cpu_only},
    {"sharing", share_equal_stages},
    {"fusion", store_products_packed, Pass::cpu_only},
    // Rows are leading axes in storage order, so this too follows layout.
    {"rows", fuse_rows, Pass::everywhere, "fusion"},
    {"kernels", make_kernels, Pass::required},
    // After rows, which is the better fusion where both apply.
    {"siblings", fuse_siblings, Pass::cpu_only, "fusion"},
    {"shortcuts", add_single_row_shortcuts, Pass::cpu_only},
    {"flushing", mark_flushing, Pass::cpu_only},
    // After flushing, which needs to see the literals.
    {"sharing", tabulate_literals},
    // Last, since it pads results, which other passes take to be contiguous.
    {"fusion", append_directly, Pass::cpu_only},
    // It compiles and runs kernels, so `compile_for` does it, when the others have been compiled.
    {"folding", nullptr},
});

bool runs(const Pass& pass, const Target& target, std::span<const std::string> disabled) {
  if (pass.use == Pass::required) return true;
  return pass.run != nullptr && !(target.device && pass.use == Pass::cpu_only) &&
         is_enabled(pass.name, disabled) && (pass.needs.empty() || is_enabled(pass.needs, disabled));
}

std::vector<std::string_view> optional_passes() {
  std::vector<std::string_view> names;
  for (const Pass& pass : all_passes) {
    if (pass.use != Pass::required && std::ranges::count(names, pass.name) == 0) names.push_back(pass.name);
  }
  return names;
}

}  // namespace

bool can_disable(std::string_view name) {
  return name == "all" || std::ranges::count(optional_passes(), name) > 0;
}

bool is_enabled(std::string_view pass, std::span<const std::string> disabled) {
  return std::ranges::none_of(disabled, [&](const std::string& off) { return off == pass || off == "all"; });
}

Module optimise(const expr::Function& function, const Target& target, const Settings& settings) {
  const std::span<const std::string> disabled = settings.disable;
  for (const std::string& name : disabled) {
    if (can_disable(name)) continue;
    fail(ErrorKind::value, "disable: there is no pass named '{}'; the names are {}, and all", name,
         join(optional_passes()));
  }
  Module module = make_module(function);
  if (settings.weights != nullptr) module.panel_widths = settings.weights->panel_widths;
  if (settings.instrument) settings.instrument(module);
  std::string shown;
  const auto show = [&](std::string_view heading) {
    if (!is_dumping("stages")) return;
    const std::string before = std::exchange(shown, to_string(module));
    if (shown != before) dump("stages", heading, [&] { return shown; });
  };
  show("as given");
  for (const Pass& pass : all_passes) {
    if (!runs(pass, target, disabled)) continue;
    timed(pass.name, [&] { pass.run(module, target); });
    show(pass.name);
#ifndef NDEBUG
    verify(module);
#endif
  }
  verify(module);
  return module;
}

}  // namespace tensorkiln::compiler
