// From a function, and the bodies inside it, to one list of stages. No stage is fused across the edge of a
// body, since what a body reads from around it is a result. Constants belong to no body, so that a weight is
// packed once wherever it is used.
#include <algorithm>
#include <unordered_map>

#include "expr/compute.h"
#include "expr/traverse.h"
#include "ir/module.h"

namespace tensorkiln::ir {
namespace {

using expr::Tensor;
using expr::Tensors;

Tensor copy_of(const Tensor& tensor) {
  return expr::compute(
      tensor.shape(), [&](const expr::Indices& index) { return tensor(index); }, tensor->name);
}

/// The tensors that are the same in every iteration, have a reduction behind them, and are read by one that
/// is not the same. They must not be fused into that reader.
Tensors costly_invariants(const expr::Operation& owner, const expr::Loop& loop, const Tensors& order) {
  std::vector<Dim> symbols = owner.symbols;
  symbols.push_back(loop.counter);
  for (const expr::SymbolSource& source : loop.body.symbols) symbols.push_back(source.symbol);
  TensorSet varying, costly;
  Tensors found;
  for (const Tensor& tensor : order) {
    const Exprs reads = tensor->is_computed() ? expr::reads_of(tensor->body()) : Exprs();
    const auto reads_any = [&](const TensorSet& set) {
      return std::ranges::any_of(reads,
                                 [&](const PrimExpr& read) { return set.contains(read->tensor.get()); });
    };
    const auto is_used = [&](const Dim& symbol) {
      return expr::uses(tensor->body(), symbol) || depends_on(product(tensor.shape()), symbol);
    };
    if (tensor->is_constant) continue;
    if (tensor->is_computed() && !reads_any(varying) && std::ranges::none_of(symbols, is_used)) {
      if (tensor->body()->has_reduce || reads_any(costly)) costly.insert(tensor.get());
      continue;
    }
    varying.insert(tensor.get());
    for (const PrimExpr& read : reads) {
      if (costly.contains(read->tensor.get())) found.push_back(read->tensor);
    }
  }
  return found;
}

class ModuleMaker {
 public:
  explicit ModuleMaker(const expr::Function& function) : module{.function = function} {
    module.blocks.resize(main_block);
    module.results.resize(function.outputs.size());
    add_block(function, nullptr);
  }

  Module module;

 private:
  /// `owner` is the operation whose body it is, if any.
  int add_block(const expr::Function& function, const expr::Operation* owner) {
    const int block = static_cast<int>(module.blocks.size());
    module.blocks.emplace_back();
    // The plan works out an abbreviation for itself.
    std::vector<expr::SymbolSource> sources = function.symbols;
    std::erase_if(sources, [](const expr::SymbolSource& source) { return source.formula().has_value(); });
    Tensors roots = expr::roots_of({.outputs = function.outputs, .symbols = sources});
    TensorSet taken;
    for (Tensor& output : std::span(roots).last(function.outputs.size())) {
      // An input, a constant or a second use has no buffer that could be the output's, so it is copied.
      const bool is_made_here = (output->is_computed() || output->operation()) && !output->is_constant &&
                                !is_added(output) && taken.insert(output.get()).second;
      if (!is_made_here) output = copy_of(output);
      Tensors& outputs = module.blocks[block].outputs;
      if (owner == nullptr)
        module.results[results_[output.get()] = static_cast<int>(outputs.size())] = output;
      pin(output);
      outputs.push_back(output);
    }

    Tensors order = expr::topological_order(roots, [&](const Tensor& tensor) { return is_added(tensor); });
    std::erase_if(order, [&](const Tensor& tensor) { return is_added(tensor); });
    for (const expr::SymbolSource& source : sources) pin_unless_constant(source.tensor);
    for (const Tensor& tensor : order) {
      if (!tensor->operation()) continue;
      for (const Tensor& operand : tensor->operation()->operands) pin_unless_constant(operand);
    }
    if (const auto* loop = owner != nullptr ? std::get_if<expr::Loop>(&owner->action) : nullptr) {
      for (const Tensor& tensor : costly_invariants(*owner, *loop, order)) pin(tensor);
    }

    // A symbol is bound as soon as its source is there, which is before everything that may use it.
    auto source = sources.begin();
    const auto bind_symbols = [&] {
      for (; source != sources.end() && is_added(source->tensor); ++source) {
        if (!source->is_operations)
          add_step(block, expr::SymbolSource{source->symbol, stored(source->tensor), source->element});
      }
    };
    bind_symbols();
    for (const Tensor& tensor : order) {
      if (!is_added(tensor))
        add(tensor, tensor->is_constant && !results_.contains(tensor.get()) ? constant_block : block);
      bind_symbols();
    }
    return block;
  }

  bool is_added(const Tensor& tensor) const { return added_.contains(tensor.get()); }
  void add_step(int block, Step step) { module.blocks[block].steps.push_back(std::move(step)); }

  void pin(const Tensor& tensor) {
    if (tensor->is_computed() && results_.emplace(tensor.get(), module.results.size()).second)
      module.results.push_back(tensor);
  }
  void pin_unless_constant(const Tensor& tensor) {
    if (!tensor->is_constant) pin(tensor);
  }

  /// The tensor that holds this one's elements in order. A constant that is a stage is copied, so that its
  /// other readers still see a constant.
  Tensor stored(const Tensor& tensor) {
    if (!tensor->is_constant || !tensor->is_computed()) return tensor;
    Tensor& copy = copies_[tensor.get()];
    if (!copy.defined()) {
      pin(copy = copy_of(tensor));
      add(copy, constant_block);
    }
    return copy;
  }

  void add(const Tensor& tensor, int block) {
    added_.insert(tensor.get());
    if (tensor->operation()) return add_output(tensor, block);
    if (!tensor->is_computed()) return;
    Stage& stage = module.stages.emplace_back(Stage{{tensor->axes(), tensor->body()}, tensor});
    stage.block = block;
    if (!tensor->origin.empty()) stage.origins.push_back(tensor->origin);
    if (const auto found = results_.find(tensor.get()); found != results_.end())
      add_step(block, Compute{stage.result = found->second});
  }

  void add_output(const Tensor& output, int block) {
    const expr::Operation& operation = *output->operation();
    if (!positions_.contains(&operation)) {
      Perform step{output->output().operation};
      for (const Tensor& operand : operation.operands) step.operands.push_back(stored(operand));
      // An output that nothing reads needs a buffer too.
      for (const auto& [dtype, shape] : operation.outputs)
        step.outputs.push_back(expr::placeholder(shape, dtype, output->name));
      for (const expr::Function* body : operation.bodies())
        step.bodies.push_back(add_block(*body, &operation));
      positions_[&operation] = module.blocks[block].steps.size();
      add_step(block, std::move(step));
    }
    std::get<Perform>(module.blocks[block].steps[positions_[&operation]]).outputs[output->output().position] =
        output;
  }

  TensorSet added_;
  std::unordered_map<const expr::TensorNode*, int> results_;
  std::unordered_map<const expr::TensorNode*, Tensor> copies_;
  std::unordered_map<const expr::Operation*, std::size_t> positions_;
};

}  // namespace

Module make_module(const expr::Function& function) { return std::move(ModuleMaker(function).module); }

}  // namespace tensorkiln::ir
