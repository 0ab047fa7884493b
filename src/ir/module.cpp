#include "ir/module.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "expr/compute.h"
#include "expr/conditional.h"
#include "expr/printer.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::passes {

Stage derive_stage(const Stage& owner, std::string name, std::vector<Dim> axes, PrimExpr body, int result) {
  const bool is_constant =
      result < 0 && expr::is_constant(axes, body) && !(owner.block > main_block && expr::may_fail(body));
  expr::Tensor tensor = expr::make_tensor({.name = std::move(name),
                                           .origin = owner.tensor->origin,
                                           .dtype = body.dtype(),
                                           .shape = schedule::extents_of(axes),
                                           .is_constant = is_constant});
  return {
      {std::move(tensor), std::move(axes), std::move(body)}, owner.origins, result, false, {}, owner.block};
}

bool can_stand_alone(const PrimExpr& part, std::span<const Dim> omitted) {
  const Dim points = schedule::volume(omitted);
  if (range_of(points).low > 0) return true;
  if (points != 0 && expr::is_constant(expr::free_variables(part), part)) return true;
  return std::ranges::all_of(expr::reads_of(part), expr::is_provably_inside);
}

std::unordered_set<const expr::TensorNode*> read_whole(const Outline::Block& block) {
  std::unordered_set<const expr::TensorNode*> tensors;
  for (const Outline::Step& step : block.steps) {
    if (const auto* source = std::get_if<expr::SymbolSource>(&step)) tensors.insert(source->tensor.get());
    if (const auto* perform = std::get_if<Outline::Perform>(&step)) {
      for (const expr::Tensor& operand : perform->operands) tensors.insert(operand.get());
    }
  }
  return tensors;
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
  for (const Outline::Block& block : module.outline.blocks) {
    for (const Outline::Step& step : block.steps) {
      results += std::holds_alternative<Outline::Compute>(step) ? 1 : 0;
      if (const auto* append = std::get_if<Outline::Append>(&step))
        defined.insert(block.outputs[append->output].get());
      const auto* perform = std::get_if<Outline::Perform>(&step);
      if (perform == nullptr) continue;
      for (const expr::Tensor& output : perform->outputs) defined.insert(output.get());
      for (const expr::Function* body : perform->operation->bodies()) {
        for (const expr::Input& state : body->inputs) defined.insert(state.tensor.get());
      }
    }
  }
  for (const Stage& stage : module.stages) {
    TK_ASSERT(std::ranges::equal(schedule::extents_of(stage.axes), stage.tensor.shape(), provably_le) &&
              stage.body.dtype() == stage.tensor.dtype());
    for (const Dim& variable : expr::free_variables(stage.body))
      TK_ASSERT(std::ranges::count(stage.axes, variable) == 1);
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      TK_ASSERT(read->args.size() == read->tensor.shape().size());
      TK_ASSERT(read->tensor->data.defined() || defined.contains(read->tensor.get()) ||
                defined.contains(read->tensor->memory_of.get()));
      TK_ASSERT(!stage.is_foldable() || folded.contains(read->tensor.get()) ||
                (read->tensor->is_constant && !read->tensor->is_computed()));
    }
    TK_ASSERT(defined.insert(stage.tensor.get()).second);
    if (stage.is_foldable()) folded.insert(stage.tensor.get());
    results -= stage.result >= 0 ? 1 : 0;
  }
  TK_ASSERT(results == 0);
}

std::string to_string(const Module& module) {
  expr::Printer printer;
  std::string text;
  for (const Stage& stage : module.stages) {
    if (stage.block > main_block && !stage.is_foldable()) text += fmt::format("in body {}: ", stage.block);
    text += printer.print(stage.tensor, stage.axes, stage.body) + "\n";
  }
  for (const Outline::Block& block : module.outline.blocks) {
    for (const Outline::Step& step : block.steps) {
      const auto* perform = std::get_if<Outline::Perform>(&step);
      for (const expr::Tensor& output : perform != nullptr ? perform->outputs : expr::Tensors()) {
        if (output->operation) text += printer.print(output, {}, {}) + "\n";
      }
    }
  }
  return text;
}

}  // namespace tensorkiln::passes
