#include "compiler/explain.h"

#include <fmt/core.h>

namespace tensorkiln::compiler {

std::string explain(std::span<const passes::Unit> units, const KernelSet& kernels,
                    const runtime::Plan& plan) {
  Dim arena = 0;
  for (const Dim& segment : plan.segments) arena = arena + segment;
  std::int64_t weights = 0;
  for (const Tensor& constant : plan.constants) weights += constant.nbytes();
  std::string text = fmt::format(
      "target: {}\nlaunches: {} of {} kernels, in {} bytes of code\nweights: {} bytes\narena: {} bytes\n",
      plan.code.target, units.size(), plan.code.entries.size(), plan.code.bytes.size(), weights, arena.str());

  for (std::size_t i = 0; i < units.size(); ++i) {
    const passes::Unit& unit = units[i];
    const Call& call = kernels.calls[i];
    text += fmt::format("\n{}. kernel {} -> {}: {}\n", i, call.launch.kernel, unit.tensor().type_str(),
                        call.summary);
    std::string nodes;
    for (const std::string& origin : unit.origins)
      nodes += fmt::format("{}'{}'", nodes.empty() ? "" : ", ", origin);
    text += nodes.empty() ? fmt::format("   stores '{}'\n", unit.tensor()->name)
                          : fmt::format("   computes {}\n", nodes);
    if (unit.result < 0 && !unit.why_stored.empty())
      text += fmt::format("   not fused further: {}\n", unit.why_stored);
  }
  return text;
}

}  // namespace tensorkiln::compiler
