#include "compiler/folding.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/llvm/codegen.h"
#include "compiler/diagnostics.h"
#include "compiler/folding_limits.h"
#include "compiler/pipeline.h"
#include "compiler/weights.h"
#include "expr/traverse.h"
#include "kernels/registry.h"
#include "os/mapped_files.h"
#include "runtime/executor.h"

namespace tensorkiln::compiler {
namespace {

using passes::Outline;

/// Programs with fewer bytes of constants come in numbers, and each would have to bring LLVM's pages back.
constexpr std::int64_t least_bytes_to_release_llvm = std::int64_t{1} << 20;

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

/// The plan that computes the tensors that are `needed`. It adds those to `made`, in the order of its
/// outputs.
runtime::Plan compile_folded(Optimised& folded, const std::unordered_set<const expr::TensorNode*>& needed,
                             const Target& target, const Settings& settings, expr::Tensors& made) {
  expr::Function function;
  const auto offer = [&](const expr::Tensor& tensor) {
    if (!needed.contains(tensor.get())) return;
    function.outputs.push_back({tensor->name, tensor});
    made.push_back(tensor);
    folded.outline.blocks[passes::main_block].outputs.push_back(tensor);
  };
  for (const passes::Unit& unit : folded.units) offer(folded.stored_by(unit));
  for (const Outline::Step& step : folded.outline.blocks[passes::constant_block].steps) {
    if (const auto* perform = std::get_if<Outline::Perform>(&step))
      std::ranges::for_each(perform->outputs, offer);
  }
  if (made.empty()) return {};
  arrange(folded);
  ConstantValues originals;
  std::int64_t weight_bytes = 0;
  for_each_operand(folded, [&](const expr::Tensor& tensor) {
    const Tensor& data = tensor->data;
    if (originals.emplace(tensor.get(), data).second && data.defined()) weight_bytes += data.nbytes();
  });
  check_folding_limits(folded, weight_bytes);

  Target here = settings.defers_packing || host_runs(target.name) ? target : host_target();
  here.device.reset();
  KernelSet code;
  timed("weight kernels", [&] { code = build_kernels(folded.units, here, settings, "preparing weights"); });
  return releasing_as_it_goes(assemble(function, folded, code, originals));
}

void pack_now(runtime::Plan plan, const expr::Tensors& copied, const expr::Tensors& made,
              const Settings& settings, ConstantValues& values) {
  std::int64_t bytes = 0;
  for (const Tensor& original : plan.constants) bytes += original.nbytes();
  for (const expr::Tensor& tensor : copied) bytes += tensor->data.nbytes();
  if (bytes >= least_bytes_to_release_llvm) codegen::release_memory();

  for (const expr::Tensor& tensor : copied) {
    values[tensor.get()] = tensor->data.clone();
    release_mapped_pages(tensor->data.raw_data(), tensor->data.nbytes());
  }
  if (!made.empty()) {
    timed("weights", [&] {
      std::vector<Tensor> results = runtime::Executor(std::move(plan), settings.threads).run({});
      for (std::size_t i = 0; i < made.size(); ++i) values[made[i].get()] = std::move(results[i]);
    });
  }
}

}  // namespace

Optimised take_constant_part(Optimised& code, const Settings& settings) {
  Optimised folded{.outline = {std::vector<Outline::Block>(passes::main_block + 1), code.outline.results}};
  if (is_enabled("folding", settings.disable)) {
    const auto tail = std::ranges::stable_partition(
        code.units, [](const passes::Unit& unit) { return unit.block != passes::constant_block; });
    std::ranges::move(tail, std::back_inserter(folded.units));
    code.units.erase(tail.begin(), tail.end());
    std::swap(folded.outline.blocks[passes::constant_block], code.outline.blocks[passes::constant_block]);
  }
  return folded;
}

void fold_constants(Optimised part, const Optimised& code, const Target& target, const Settings& settings,
                    ConstantValues& values, Compiled& compiled) {
  std::unordered_set<const expr::TensorNode*> needed;
  expr::Tensors copied, made;
  for_each_operand(code, [&](const expr::Tensor& tensor) {
    if (needed.insert(tensor.get()).second && tensor->data.defined()) copied.push_back(tensor);
  });
  runtime::Plan plan = compile_folded(part, needed, target, settings, made);

  if (settings.defers_packing) {
    for (const expr::Tensor& tensor : copied) values[tensor.get()] = tensor->data;
    for (const expr::Tensor& tensor : made) {
      std::vector<std::int64_t> shape;
      for (const Dim& size : tensor.shape()) shape.push_back(size.value());
      values[tensor.get()] = compiled.unfilled.emplace_back(empty(shape, tensor.dtype()));
    }
    compiled.packing = std::move(plan);
  } else {
    pack_now(std::move(plan), copied, made, settings, values);
  }
  compiled.weights = find_held_weights(part.units, code.units, values);
}

}  // namespace tensorkiln::compiler
