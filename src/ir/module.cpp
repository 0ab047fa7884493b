#include "ir/module.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace tensorkiln::ir {
namespace {

template <typename KernelPtr, typename Blocks>
void collect_kernels(Blocks& blocks, int block, std::vector<KernelPtr>& kernels) {
  if (block == main_block) collect_kernels(blocks, constant_block, kernels);
  for (auto& step : blocks[block].steps) {
    if (auto* kernel = std::get_if<Kernel>(&step)) kernels.push_back(kernel);
    if (const auto* perform = std::get_if<Perform>(&step)) {
      for (const int body : perform->bodies) collect_kernels(blocks, body, kernels);
    }
  }
}

void verify_form(const Stage& stage) {
  const Contraction* form = stage.contraction();
  if (form == nullptr) return;
  TK_ASSERT(form->describes(stage.body));
  for (const Dim& axis : stage.axes)
    TK_ASSERT(std::ranges::count(form->batch + form->rows + form->columns, axis) ==
              (extent_of(axis) != 1 ? 1 : 0));
  TK_ASSERT(axes_used(form->a.value, form->columns).empty() && axes_used(form->b.value, form->rows).empty());
}

}  // namespace

TensorSet Block::read_whole() const {
  TensorSet tensors;
  for (const Step& step : steps) {
    if (const auto* source = std::get_if<expr::SymbolSource>(&step)) tensors.insert(source->tensor.get());
    if (const auto* perform = std::get_if<Perform>(&step)) {
      for (const expr::Tensor& operand : perform->operands) tensors.insert(operand.get());
    }
  }
  return tensors;
}

std::vector<Kernel*> Module::kernels() {
  std::vector<Kernel*> all;
  collect_kernels(blocks, main_block, all);
  return all;
}

std::vector<const Kernel*> Module::kernels() const {
  std::vector<const Kernel*> all;
  collect_kernels(blocks, main_block, all);
  return all;
}

bool Module::has_dots() const {
  return std::ranges::any_of(kernels(), [](const Kernel* kernel) { return kernel->integer_ops() != 0; });
}

void remove_dead_stages(Module& module) {
  TensorSet live;
  const auto is_dead = [&](const Stage& stage) {
    return stage.result < 0 && !live.contains(stage.tensor.get());
  };
  for (const Stage& stage : std::views::reverse(module.stages)) {
    if (is_dead(stage)) continue;
    for (const PrimExpr& read : expr::reads_of(stage.body)) live.insert(read->tensor.get());
  }
  std::erase_if(module.stages, is_dead);
}

void verify(const Module& module) {
  TensorSet defined, folded;
  for (const expr::Input& input : module.function.inputs) defined.insert(input.tensor.get());
  for (const auto& [table, elements] : module.tables) defined.insert(table);
  std::size_t results = 0;
  for (const Block& block : module.blocks) {
    for (const Step& step : block.steps) {
      results += std::holds_alternative<Compute>(step) ? 1 : 0;
      if (const auto* update = std::get_if<Update>(&step)) defined.insert(update->target.get());
      const auto* perform = std::get_if<Perform>(&step);
      if (perform == nullptr) continue;
      for (const expr::Tensor& output : perform->outputs) defined.insert(output.get());
      for (const expr::Function* body : perform->operation->bodies()) {
        for (const expr::Input& state : body->inputs) defined.insert(state.tensor.get());
      }
    }
  }
  const auto verify_stage = [&](const Stage& stage) {
    TK_ASSERT(std::ranges::equal(extents_of(stage.axes), stage.tensor.shape(), provably_le) &&
              stage.body.dtype() == stage.tensor.dtype());
    for (const Dim& variable : expr::free_variables(stage.body))
      TK_ASSERT(std::ranges::count(stage.axes, variable) == 1);
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      TK_ASSERT(read->args.size() == read->tensor.shape().size());
      TK_ASSERT(read->tensor->is_data() || defined.contains(read->tensor.get()) ||
                defined.contains(read->tensor->memory_of().get()));
      TK_ASSERT(!stage.is_foldable() || folded.contains(read->tensor.get()) ||
                (read->tensor->is_constant && !read->tensor->is_computed()));
    }
    verify_form(stage);
    TK_ASSERT(defined.insert(stage.tensor.get()).second);
    if (stage.is_foldable()) folded.insert(stage.tensor.get());
  };
  for (const Stage& stage : module.stages) {
    verify_stage(stage);
    results -= stage.result >= 0 ? 1 : 0;
  }
  for (const Kernel* kernel : module.kernels()) std::ranges::for_each(kernel->stages, verify_stage);
  TK_ASSERT(results == 0);
}

std::string to_string(const Module& module) {
  expr::Printer printer;
  std::string text;
  const auto add = [&](const Stage& stage, std::string_view margin) {
    text += margin;
    if (stage.block > main_block && !stage.is_foldable()) text += fmt::format("in body {}: ", stage.block);
    text += print(printer, stage) + "\n";
  };
  for (const Stage& stage : module.stages) add(stage, "");
  for (const Kernel* kernel : module.kernels()) {
    const std::string tiling = describe_tiling(*kernel);
    text += fmt::format("kernel{}{}:\n", tiling.empty() ? "" : " ", tiling);
    for (const Stage& stage : kernel->stages) add(stage, "  ");
  }
  for (const Block& block : module.blocks) {
    for (const Step& step : block.steps) {
      const auto* perform = std::get_if<Perform>(&step);
      for (const expr::Tensor& output : perform != nullptr ? perform->outputs : expr::Tensors()) {
        if (output->operation()) text += printer.print(output, {}, {}) + "\n";
      }
    }
  }
  return text;
}

}  // namespace tensorkiln::ir
