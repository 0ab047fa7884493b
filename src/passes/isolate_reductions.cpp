#include "passes/isolate_reductions.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"

namespace tensorkiln::passes {
namespace {

/// Appends the new stages to `stages`, and returns `root` with reads of them.
PrimExpr isolate_inside(const PrimExpr& root, const Stage& owner, std::vector<Stage>& stages) {
  return te::replace(root, [&](const PrimExpr& e) -> PrimExpr {
    if (!e->has_reduce || e.op() == Op::if_then_else) return e;
    if (e.op() != Op::reduce || e.same_as(root)) return {};
    std::vector<Dim> variables = te::free_variables(e), axes;
    std::ranges::stable_sort(variables, {}, [&](const Dim& v) { return std::ranges::find(owner.axes, v); });
    Substitution renaming;
    for (const Dim& v : variables)
      renaming.emplace_back(v, axes.emplace_back(make_variable(as_atom(v)->name, extent_of(v))));
    const PrimExpr body = te::substitute(isolate_inside(e, owner, stages), renaming);
    return stages.emplace_back(derive_stage(owner, owner.tensor->name + ".reduced", axes, body))
        .tensor(variables);
  });
}

}  // namespace

void isolate_reductions(Module& module) {
  std::vector<Stage> stages;
  for (Stage& stage : module.stages) {
    stage.body = isolate_inside(stage.body, stage, stages);
    stages.push_back(std::move(stage));
  }
  module.stages = std::move(stages);
}

}  // namespace tensorkiln::passes
