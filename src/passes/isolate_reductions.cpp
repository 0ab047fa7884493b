#include <algorithm>
#include <unordered_map>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/running.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

/// Rewrites one stage's body, and appends the stages that it splits off to a list.
class Isolator {
 public:
  Isolator(const Stage& owner, std::vector<Stage>& stages) : owner_(owner), stages_(stages) {}

  /// `in_scope` are the variables around `root`.
  PrimExpr isolate_inside(const PrimExpr& root, std::vector<Dim> in_scope) {
    in_scope.insert(in_scope.end(), root->axes.begin(), root->axes.end());
    return expr::replace(root, [&](const PrimExpr& e) -> PrimExpr {
      if (!e->has_reduce || e.op() == Op::if_then_else) return e;
      if (e.op() != Op::reduce || e.same_as(root)) return {};
      if (!can_stand_alone(e, axes_unused(e, in_scope))) return e;
      if (!reads_.contains(e.get())) reads_.emplace(e.get(), isolate(e));
      return reads_.at(e.get());
    });
  }

 private:
  PrimExpr isolate(const PrimExpr& reduce) {
    std::vector<Dim> variables = expr::free_variables(reduce);
    std::ranges::stable_sort(variables, {}, [&](const Dim& v) { return std::ranges::find(owner_.axes, v); });
    const PrimExpr body = isolate_inside(reduce, variables);
    return stages_.emplace_back(derive_stage(owner_, owner_.tensor->name + ".reduced", variables, body))
        .tensor(variables);
  }

  const Stage& owner_;
  std::vector<Stage>& stages_;
  std::unordered_map<const expr::ExprNode*, PrimExpr> reads_;
};

/// Whether it has several running reductions, none of which is the same along any axis.
bool shares_one_pass(const Stage& stage) {
  const auto runs = Runs::match(stage.axes, stage.body);
  const auto uses_every_axis = [&](const Running& running) {
    return volume(axes_unused(running.reduce, stage.axes)) == 1;
  };
  return runs && runs->reductions.size() > 1 && std::ranges::all_of(runs->reductions, uses_every_axis);
}

}  // namespace

void isolate_reductions(Module& module, const Target&) {
  std::vector<Stage> stages;
  for (Stage& stage : module.stages) {
    if (!shares_one_pass(stage)) stage.body = Isolator(stage, stages).isolate_inside(stage.body, stage.axes);
    stages.push_back(std::move(stage));
  }
  module.stages = std::move(stages);
}

}  // namespace tensorkiln::passes
