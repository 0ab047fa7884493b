#include "passes/module.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "core/error.h"
#include "expr/compute.h"
#include "expr/printer.h"
#include "expr/traverse.h"
#include "schedule/estimate.h"

namespace tensorkiln::passes {

Module make_module(const expr::Function& function) {
  std::vector<expr::Tensor> results;
  results.reserve(function.outputs.size() + function.symbols.size());
  for (const expr::Output& output : function.outputs) results.push_back(output.tensor);
  for (const expr::SymbolSource& source : function.symbols) results.push_back(source.tensor);

  std::unordered_map<const expr::TensorNode*, int> position;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const expr::Tensor tensor = results[i];
    // An input, a constant or a second use has no buffer that could be the result's, so it is copied.
    if (!tensor->is_computed() || tensor->is_constant || position.contains(tensor.get())) {
      results[i] = expr::compute(
          tensor.shape(), [&](const expr::Indices& index) { return tensor(index); }, tensor->name);
    }
    position[results[i].get()] = static_cast<int>(i);
  }
  // A symbol's source comes before everything that may use the symbol.
  std::ranges::rotate(results, results.begin() + std::ssize(function.outputs));

  Module module;
  for (const expr::Tensor& tensor : expr::topological_order(results)) {
    if (!tensor->is_computed()) continue;
    Stage& stage = module.stages.emplace_back(Stage{{tensor, tensor->axes, tensor->body}});
    if (!tensor->origin.empty()) stage.origins.push_back(tensor->origin);
    if (const auto found = position.find(tensor.get()); found != position.end()) stage.result = found->second;
  }
  return module;
}

Stage derive_stage(const Stage& owner, std::string name, std::vector<Dim> axes, PrimExpr body, int result) {
  expr::Tensor tensor = expr::make_tensor({.name = std::move(name),
                                           .origin = owner.tensor->origin,
                                           .dtype = body.dtype(),
                                           .shape = schedule::extents_of(axes),
                                           .is_constant = result < 0 && expr::is_constant(axes, body)});
  return {{std::move(tensor), std::move(axes), std::move(body)}, owner.origins, result};
}

bool can_stand_alone(const PrimExpr& part, std::span<const Dim> omitted) {
  const Dim points = schedule::volume(omitted);
  if (range_of(points).low > 0) return true;
  if (points != 0 && expr::is_constant(expr::free_variables(part), part)) return true;
  return std::ranges::all_of(expr::reads_of(part), [](const PrimExpr& read) {
    return std::ranges::equal(read->args, read->tensor.shape(), [](const PrimExpr& index, const Dim& extent) {
      return index.op() == Op::index && provably_le(0, index->index) && provably_lt(index->index, extent);
    });
  });
}

void remove_dead_stages(Module& module) {
  std::unordered_set<const expr::TensorNode*> live;
  const auto is_dead = [&](const Stage& stage) {
    return stage.result < 0 && !live.contains(stage.tensor.get());
  };
  for (const Stage& stage : std::views::reverse(module.stages)) {
    if (is_dead(stage)) continue;
    for (const PrimExpr& read : expr::reads_of(stage.body)) live.insert(read->tensor.get());
  }
  std::erase_if(module.stages, is_dead);
}

void verify(const Module& module, const expr::Function& function) {
  std::unordered_set<const expr::TensorNode*> defined;
  for (const expr::Input& input : function.inputs) defined.insert(input.tensor.get());
  std::size_t results = 0;
  std::unordered_set<const expr::TensorNode*> folded;
  for (const Stage& stage : module.stages) {
    TK_ASSERT(schedule::extents_of(stage.axes) == stage.tensor.shape() &&
              stage.body.dtype() == stage.tensor.dtype());
    for (const Dim& variable : expr::free_variables(stage.body))
      TK_ASSERT(std::ranges::count(stage.axes, variable) == 1);
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      TK_ASSERT(read->args.size() == read->tensor.shape().size());
      TK_ASSERT(read->tensor->data.defined() || defined.contains(read->tensor.get()) ||
                defined.contains(read->tensor->memory_of.get()));
      TK_ASSERT(!stage.is_foldable() || read->tensor->data.defined() || folded.contains(read->tensor.get()));
    }
    TK_ASSERT(defined.insert(stage.tensor.get()).second);
    if (stage.is_foldable()) folded.insert(stage.tensor.get());
    results += stage.result >= 0 ? 1 : 0;
  }
  TK_ASSERT(results == function.outputs.size() + function.symbols.size());
}

std::string to_string(const Module& module) {
  expr::Printer printer;
  std::string text;
  for (const Stage& stage : module.stages) text += printer.print(stage.tensor, stage.axes, stage.body) + "\n";
  return text;
}

}  // namespace tensorkiln::passes
