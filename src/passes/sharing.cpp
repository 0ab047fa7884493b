#include <unordered_map>

#include "expr/traverse.h"
#include "passes/passes.h"

namespace tensorkiln::passes {

void share_equal_stages(Module& module, const Target&) {
  // Expressions are interned, so once they are over the same variables, equal definitions are the same node.
  std::unordered_map<Dim, std::vector<Dim>, DimHash> variables_by_extent;
  std::unordered_multimap<const expr::ExprNode*, std::pair<PrimExpr, const Stage*>> definitions;
  expr::TensorMap<expr::Tensor> replacements;

  for (Stage& stage : module.stages) {
    stage.rewrite([&](const PrimExpr& e) { return expr::redirect_reads(e, replacements); });
    if (stage.result >= 0 || stage.body->has_reduce) continue;

    Substitution standard;
    for (const Dim& axis : stage.axes) {
      std::vector<Dim>& variables = variables_by_extent[extent_of(axis)];
      while (variables.size() <= standard.size()) variables.push_back(make_variable("i", extent_of(axis)));
      standard.emplace_back(axis, variables[standard.size()]);
    }
    PrimExpr definition = expr::substitute(stage.body, standard);
    // One product may have split the columns into heads where another did not, for the same panels.
    if (stage.is_packing) definition = rejoin_indices(definition);
    auto [twin, end] = definitions.equal_range(definition.get());
    const auto serves = [&](const Stage& other) {
      return other.tensor.shape() == stage.tensor.shape() &&
             (other.block == stage.block || other.is_foldable());
    };
    while (twin != end && !serves(*twin->second.second)) ++twin;
    if (twin == end) {
      definitions.emplace(definition.get(), std::pair(definition, &stage));
    } else {
      replacements[stage.tensor.get()] = twin->second.second->tensor;
    }
  }
  remove_dead_stages(module);
}

}  // namespace tensorkiln::passes
