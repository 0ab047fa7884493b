#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

class StackDropper {
 public:
  explicit StackDropper(Module& module) : module_(module) {
    for (Stage& stage : module.stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        if (read->tensor->operation()) reads_[read->tensor.get()].emplace_back(&stage, read);
      }
    }
    for (const Block& block : module.blocks) {
      whole_.merge(block.read_whole());
      for (const expr::Tensor& output : block.outputs) whole_.insert(output.get());
      for (const Step& step : block.steps) {
        const auto* update = std::get_if<Update>(&step);
        if (update != nullptr) whole_.insert({update->rows.get(), update->starts.get()});
      }
    }
  }

  void drop_from(Perform& step) {
    const auto* loop = std::get_if<expr::Loop>(&step.operation->action);
    if (loop == nullptr || step.operation->binds(loop->counter)) return;
    for (std::size_t k = step.outputs.size(); k-- > loop->body.inputs.size();) {
      if (!redirects_to_state(step, *loop, k)) continue;
      drop(step, k);
      loop = &std::get<expr::Loop>(step.operation->action);
    }
  }

 private:
  /// If no more is read of output `k` than a state holds at the end, makes its readers read that.
  bool redirects_to_state(const Perform& step, const expr::Loop& loop, std::size_t k) {
    const expr::Tensor& stack = step.outputs[k];
    const auto states = std::span(loop.body.outputs).first(loop.body.inputs.size());
    const auto state = std::ranges::find(states, loop.body.outputs[k].tensor, &expr::Output::tensor);
    if (state == states.end() || whole_.contains(stack.get()) ||
        std::ranges::any_of(stack.shape(), [&](const Dim& size) { return step.operation->binds(size); })) {
      return false;
    }
    const auto& reads = reads_[stack.get()];
    for (const auto& [stage, read] : reads) {
      const Dim* row = expr::as_index(read.arg(0));
      if (row == nullptr || !provably_le(stack.shape()[0], max(*row + 1, 0))) return false;
    }
    const expr::Tensor& last = step.outputs[state - states.begin()];
    const expr::TensorMap<expr::Tensor> replacement = {{stack.get(), last}};
    for (const auto& [stage, unused] : reads) {
      stage->body =
          expr::redirect_reads(stage->body, replacement, [](const expr::Tensor& to, const PrimExpr& read) {
            return expr::make_read(to, {read->args.begin() + 1, read->args.end()});
          });
    }
    return true;
  }

  void drop(Perform& step, std::size_t k) {
    const auto erase_kth = [k](auto& list) { list.erase(list.begin() + static_cast<std::ptrdiff_t>(k)); };
    Block& body = module_.blocks[step.bodies[0]];
    // The slice is a copy of the state, and nothing reads it.
    Stage& copy = *std::ranges::find_if(
        module_.stages, [&](const Stage& stage) { return module_.stored_by(stage) == body.outputs[k]; });
    std::erase_if(body.steps, [&](const Step& other) {
      const auto* compute = std::get_if<Compute>(&other);
      return compute != nullptr && compute->result == copy.result;
    });
    copy.result = -1;
    erase_kth(body.outputs);
    erase_kth(step.outputs);
    expr::Operation operation = *step.operation;
    erase_kth(operation.outputs);
    erase_kth(std::get<expr::Loop>(operation.action).body.outputs);
    step.operation = std::make_shared<const expr::Operation>(std::move(operation));
  }

  Module& module_;
  expr::TensorMap<std::vector<std::pair<Stage*, PrimExpr>>> reads_;
  TensorSet whole_;
};

}  // namespace

void drop_stacks(Module& module, const Target&) {
  if (module.blocks.size() == main_block + 1) return;
  StackDropper dropper(module);
  for (Block& block : module.blocks) {
    for (Step& step : block.steps) {
      if (auto* perform = std::get_if<Perform>(&step)) dropper.drop_from(*perform);
    }
  }
  remove_dead_stages(module);
}

}  // namespace tensorkiln::passes
