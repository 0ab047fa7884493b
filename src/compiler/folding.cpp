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

/// Programs with fewer bytes of constants come in numbers, and each would have to bring LLVM's pages back.
constexpr std::int64_t least_bytes_to_release_llvm = std::int64_t{1} << 20;

void for_each_operand(const ir::Module& code, FunctionRef<void(const expr::Tensor&)> visit) {
  for (const ir::Block& block : code.blocks) {
    for (const ir::Step& step : block.steps) {
      if (const auto* source = std::get_if<expr::SymbolSource>(&step)) visit(source->tensor);
      if (const auto* perform = std::get_if<ir::Perform>(&step))
        std::ranges::for_each(perform->operands, visit);
    }
  }
  for (const ir::Kernel* kernel : code.kernels()) {
    for (const ir::Stage& stage : kernel->stages) {
      for (const expr::PrimExpr& read : expr::reads_of(stage.body))
        visit(read->tensor->is_view() ? read->tensor->memory_of() : read->tensor);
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
runtime::Plan compile_folded(ir::Module& folded, const std::unordered_set<const expr::TensorNode*>& needed,
                             const Target& target, const Settings& settings, expr::Tensors& made) {
  const auto offer = [&](const expr::Tensor& tensor) {
    if (!needed.contains(tensor.get())) return;
    folded.function.outputs.push_back({tensor->name, tensor});
    made.push_back(tensor);
    folded.blocks[ir::main_block].outputs.push_back(tensor);
  };
  for (const ir::Kernel* kernel : folded.kernels()) {
    for (const ir::Stage& output : kernel->outputs()) offer(folded.stored_by(output));
  }
  for (const ir::Step& step : folded.blocks[ir::main_block].steps) {
    if (const auto* perform = std::get_if<ir::Perform>(&step)) std::ranges::for_each(perform->outputs, offer);
  }
  if (made.empty()) return {};

  ConstantValues originals;
  std::int64_t weight_bytes = 0;
  for_each_operand(folded, [&](const expr::Tensor& tensor) {
    const Tensor& data = tensor->data();
    if (originals.emplace(tensor.get(), data).second && data.defined()) weight_bytes += data.nbytes();
  });
  check_folding_limits(folded, weight_bytes);

  Target here = settings.defers_packing || host_runs(target.name) ? target : host_target();
  here.device.reset();
  KernelSet code;
  timed("weight kernels", [&] { code = build_kernels(folded, here, settings, "preparing weights"); });
  return releasing_as_it_goes(assemble(folded, code, originals));
}

void pack_now(runtime::Plan plan, const expr::Tensors& copied, const expr::Tensors& made,
              const Settings& settings, ConstantValues& values) {
  std::int64_t bytes = 0;
  for (const Tensor& original : plan.constants) bytes += original.nbytes();
  for (const expr::Tensor& tensor : copied) bytes += tensor->data().nbytes();
  if (bytes >= least_bytes_to_release_llvm) codegen::release_memory();

  for (const expr::Tensor& tensor : copied) {
    values[tensor.get()] = tensor->data().clone();
    release_mapped_pages(tensor->data().raw_data(), tensor->data().nbytes());
  }
  if (!made.empty()) {
    timed("weights", [&] {
      std::vector<Tensor> results = runtime::Executor(std::move(plan), settings.threads).run({});
      for (std::size_t i = 0; i < made.size(); ++i) values[made[i].get()] = std::move(results[i]);
    });
  }
}

}  // namespace

ir::Module take_constant_part(ir::Module& code, const Settings& settings) {
  ir::Module folded{.blocks = std::vector<ir::Block>(ir::main_block + 1), .results = code.results};
  std::vector<ir::Step> constants = std::exchange(code.blocks[ir::constant_block].steps, {});
  std::vector<ir::Step>& steps =
      (is_enabled("folding", settings.disable) ? folded : code).blocks[ir::main_block].steps;
  steps.insert(steps.begin(), std::move_iterator(constants.begin()), std::move_iterator(constants.end()));
  return folded;
}

void fold_constants(ir::Module part, const ir::Module& code, const Target& target, const Settings& settings,
                    ConstantValues& values, Compiled& compiled) {
  std::unordered_set<const expr::TensorNode*> needed;
  expr::Tensors copied, made;
  for_each_operand(code, [&](const expr::Tensor& tensor) {
    if (needed.insert(tensor.get()).second && tensor->is_data()) copied.push_back(tensor);
  });
  runtime::Plan plan = compile_folded(part, needed, target, settings, made);

  if (settings.defers_packing) {
    for (const expr::Tensor& tensor : copied) values[tensor.get()] = tensor->data();
    for (const expr::Tensor& tensor : made) {
      std::vector<std::int64_t> shape;
      for (const Dim& size : tensor.shape()) shape.push_back(size.value());
      values[tensor.get()] = compiled.unfilled.emplace_back(empty(shape, tensor.dtype()));
    }
    compiled.packing = std::move(plan);
  } else {
    pack_now(std::move(plan), copied, made, settings, values);
  }
  compiled.weights = find_held_weights(part, code, values);
}

}  // namespace tensorkiln::compiler
