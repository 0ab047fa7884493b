#include "compiler/pipeline.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "compiler/diagnostics.h"
#include "passes/appends.h"
#include "passes/complex_parts.h"
#include "passes/flushing.h"
#include "passes/fusion.h"
#include "passes/isolate_reductions.h"
#include "passes/layout.h"
#include "passes/narrowing.h"
#include "passes/packing.h"
#include "passes/sharing.h"
#include "passes/single_rows.h"
#include "passes/split_reductions.h"
#include "passes/winograd.h"

namespace tensorkiln::compiler {
namespace {

constexpr auto pass_names =
    std::to_array<std::string_view>({"hoisting", "narrowing", "fusion", "layout", "packing", "splitting",
                                     "winograd", "sharing", "rows", "shortcuts", "folding", "flushing"});

void check_names(std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (can_disable(name)) continue;
    fail(ErrorKind::value, "disable: there is no pass named '{}'; the names are {}, and all", name,
         join(pass_names));
  }
}

}  // namespace

bool can_disable(std::string_view name) { return name == "all" || std::ranges::count(pass_names, name) > 0; }

bool is_enabled(std::string_view pass, std::span<const std::string> disabled) {
  return std::ranges::none_of(disabled, [&](const std::string& off) { return off == pass || off == "all"; });
}

Optimised optimise(const expr::Function& function, const Target& target,
                   std::span<const std::string> disabled) {
  check_names(disabled);
  const auto is_on = [&](std::string_view name) { return is_enabled(name, disabled); };
  passes::Module module = passes::make_module(function);
  std::string shown;
  const auto show = [&](std::string_view heading) {
    if (!is_dumping("stages")) return;
    const std::string before = std::exchange(shown, to_string(module));
    if (shown != before) dump("stages", heading, [&] { return shown; });
  };
  const auto run = [&](std::string_view name, FunctionRef<void()> pass) {
    if (!is_on(name)) return;
    timed(name, pass);
    show(name);
#ifndef NDEBUG
    passes::verify(module, function);
#endif
  };
  show("as given");
  // Not an optimisation: it decides which buffers a caller may pass.
  passes::find_appends(module, function);
  show("appends");
  // Not an optimisation: nothing after it knows complex numbers.
  passes::split_complex(module);
  show("complex");

  // First, so that fusion meets formulas and operators in the same form: one reduction to a stage.
  run("hoisting", [&] { passes::isolate_reductions(module); });
  run("narrowing", [&] { passes::narrow_stages(module); });
  run("fusion", [&] { passes::fuse(module); });
  // After fusion, when transposes are only indices, and only tensors that will be stored are left.
  run("layout", [&] { passes::choose_layouts(module); });
  // After layout, which fixes the order of a contraction's columns and the strides of its rows.
  run("packing", [&] { passes::pack_operands(module, target); });
  run("fusion", [&] { passes::fuse_into_packing(module); });
  if (target.device) run("splitting", [&] { passes::split_reductions(module, *target.device); });
  // After packing, since it keeps the packed convolution to fall back on.
  if (!target.device) run("winograd", [&] { passes::use_winograd(module, target); });
  run("sharing", [&] { passes::share_equal_stages(module); });
  passes::verify(module, function);

  // Rows are leading axes in storage order, so this too follows layout.
  std::vector<passes::Unit> units;
  timed("rows", [&] {
    units = is_on("rows") && is_on("fusion") ? passes::group_rows(module, target)
                                             : passes::separate_units(module);
  });
  if (is_on("shortcuts") && !target.device) passes::add_single_row_shortcuts(units);
  if (is_on("flushing") && !target.device)
    timed("flushing", [&] { passes::mark_flushing(units, module.outline, function); });
  return {std::move(units), std::move(module.outline)};
}

}  // namespace tensorkiln::compiler
