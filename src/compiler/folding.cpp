#include "compiler/folding.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/diagnostics.h"
#include "compiler/folding_limits.h"
#include "compiler/pipeline.h"
#include "compiler/weights.h"
#include "core/mapped_files.h"
#include "expr/traverse.h"
#include "kernels/registry.h"
#include "runtime/executor.h"
#include "runtime/loader.h"

namespace tensorkiln::compiler {
namespace {

using passes::Outline;

void for_each_operand(const Optimised& code, FunctionRef<void(const expr::Tensor&)> visit) {
  for (const Outline::Block& block : code.outline.blocks) {
    for (const Outline::Step& step : block.steps) {
      if (const auto* source = std::get_if<expr::SymbolSource>(&step)) visit(source->tensor);
      if (const auto* perform = std::get_if<Outline::Perform>(&step))
        std::ranges::for_each(perform->operands, visit);
    }
  }
  for (const passes::Unit& unit : code.units) {
    for (const schedule::Stage& stage : unit.group.stages) {
      for (const expr::PrimExpr& read : expr::reads_of(stage.body))
        visit(read->tensor->memory_of.defined() ? read->tensor->memory_of : read->tensor);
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
void run_folded(Optimised& folded, const std::unordered_set<const expr::TensorNode*>& needed,
                const schedule::Target& target, const Settings& settings, ConstantValues& values) {
  expr::Function function;
  const auto offer = [&](const expr::Tensor& tensor) {
    if (!needed.contains(tensor.get())) return;
    function.outputs.push_back({tensor->name, tensor});
    folded.outline.blocks[passes::main_block].outputs.push_back(tensor);
  };
  for (const passes::Unit& unit : folded.units) offer(folded.stored_by(unit));
  for (const Outline::Step& step : folded.outline.blocks[passes::constant_block].steps) {
    if (const auto* perform = std::get_if<Outline::Perform>(&step))
      std::ranges::for_each(perform->outputs, offer);
  }
  if (function.outputs.empty()) return;
  arrange(folded);
  ConstantValues originals;
  std::int64_t weight_bytes = 0;
  for_each_operand(folded, [&](const expr::Tensor& tensor) {
    const Tensor& data = tensor->data;
    if (originals.emplace(tensor.get(), data).second && data.defined()) weight_bytes += data.nbytes();
  });
  check_folding_limits(folded, weight_bytes);

  schedule::Target here = runtime::host_runs(target.name) ? target : host_target();
  here.device.reset();
  KernelSet code;
  timed("weight kernels", [&] { code = build_kernels(folded.units, here, settings, "preparing weights"); });
  timed("weights", [&] {
    std::vector<Tensor> results =
        runtime::Executor(releasing_as_it_goes(assemble(function, folded, code, originals)), settings.threads)
            .run({});
    for (std::size_t i = 0; i < results.size(); ++i)
      values[function.outputs[i].tensor.get()] = std::move(results[i]);
  });
}

}  // namespace

ConstantValues fold_constants(Optimised& code, const schedule::Target& target, const Settings& settings,
                              HeldWeights& held) {
  Optimised folded{.outline = {std::vector<Outline::Block>(passes::main_block + 1), code.outline.results}};
  if (is_enabled("folding", settings.disable)) {
    const auto tail = std::ranges::stable_partition(
        code.units, [](const passes::Unit& unit) { return unit.block != passes::constant_block; });
    std::ranges::move(tail, std::back_inserter(folded.units));
    code.units.erase(tail.begin(), tail.end());
    std::swap(folded.outline.blocks[passes::constant_block], code.outline.blocks[passes::constant_block]);
  }

  ConstantValues values;
  std::unordered_set<const expr::TensorNode*> needed;
  for_each_operand(code, [&](const expr::Tensor& tensor) {
    const Tensor& data = tensor->data;
    if (!needed.insert(tensor.get()).second || !data.defined()) return;
    values[tensor.get()] = data.clone();
    release_mapped_pages(data.raw_data(), data.nbytes());
  });
  run_folded(folded, needed, target, settings, values);
  held = find_held_weights(folded.units, code.units, values);
  return values;
}

}  // namespace tensorkiln::compiler
