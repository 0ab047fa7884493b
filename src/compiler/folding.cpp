#include "compiler/folding.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/diagnostics.h"
#include "compiler/pipeline.h"
#include "compiler/weights.h"
#include "core/mapped_files.h"
#include "expr/traverse.h"
#include "kernels/registry.h"
#include "runtime/executor.h"
#include "runtime/loader.h"

namespace tensorkiln::compiler {
namespace {

void for_each_operand(std::span<const passes::Unit> units, FunctionRef<void(const expr::Tensor&)> visit) {
  for (const passes::Unit& unit : units) {
    for (const schedule::Stage& stage : unit.group.stages) {
      for (const expr::PrimExpr& read : expr::reads_of(stage.body)) visit(read->tensor);
    }
  }
}

/// Has each launch give back the file's pages that it read, so that a weight is never held twice for long.
runtime::Plan releasing_as_it_goes(runtime::Plan plan) {
  for (runtime::Step& step : std::exchange(plan.steps, {})) {
    const auto* launch = std::get_if<runtime::Launch>(&step);
    const std::vector<int> read = launch != nullptr ? launch->buffers : std::vector<int>();
    plan.steps.push_back(std::move(step));
    if (!read.empty()) plan.steps.emplace_back(runtime::HostCall{kernels::release_pages, read});
  }
  return plan;
}

/// Computes the tensors that are `needed`, and adds them to `values`.
void run_folded(std::span<passes::Unit> folded, const std::unordered_set<const expr::TensorNode*>& needed,
                const schedule::Target& target, const Settings& settings, ConstantValues& values) {
  expr::Function function;
  for (passes::Unit& unit : folded) {
    if (!needed.contains(unit.tensor().get())) continue;
    unit.result = static_cast<int>(function.outputs.size());
    function.outputs.push_back({unit.tensor()->name, unit.tensor()});
  }
  ConstantValues originals;
  for_each_operand(folded, [&](const expr::Tensor& tensor) { originals[tensor.get()] = tensor->data; });

  const schedule::Target here = runtime::host_runs(target.name) ? target : host_target();
  KernelSet code;
  timed("weight kernels", [&] { code = build_kernels(folded, here, settings, "preparing weights"); });
  timed("weights", [&] {
    std::vector<Tensor> results =
        runtime::Executor(releasing_as_it_goes(assemble(function, folded, code, originals)), settings.threads)
            .run({});
    for (std::size_t i = 0; i < results.size(); ++i)
      values[function.outputs[i].tensor.get()] = std::move(results[i]);
  });
}

}  // namespace

ConstantValues fold_constants(std::vector<passes::Unit>& units, const schedule::Target& target,
                              const Settings& settings, HeldWeights& held) {
  const auto tail =
      std::ranges::stable_partition(units, [](const passes::Unit& unit) { return !unit.is_foldable; });
  std::vector<passes::Unit> folded(std::make_move_iterator(tail.begin()),
                                   std::make_move_iterator(tail.end()));
  units.erase(tail.begin(), tail.end());

  ConstantValues values;
  std::unordered_set<const expr::TensorNode*> needed;
  for_each_operand(units, [&](const expr::Tensor& tensor) {
    const Tensor& data = tensor->data;
    if (!needed.insert(tensor.get()).second || !data.defined()) return;
    values[tensor.get()] = data.clone();
    release_mapped_pages(data.raw_data(), data.nbytes());
  });
  if (!folded.empty()) run_folded(folded, needed, target, settings, values);
  held = find_held_weights(folded, units, values);
  return values;
}

}  // namespace tensorkiln::compiler
