#include "passes/sharing.h"

#include <unordered_map>

#include "core/map_factors.h"
#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::passes {

void share_equal_stages(Module& module) {
  // Expressions are interned, so once they are over the same variables, equal definitions are the same node.
  std::unordered_map<Dim, std::vector<Dim>, DimHash> variables_by_extent;
  std::unordered_multimap<const expr::ExprNode*, std::pair<PrimExpr, const Stage*>> definitions;
  std::unordered_map<const expr::TensorNode*, expr::Tensor> replacements;

  for (Stage& stage : module.stages) {
    stage.body = expr::rewrite(stage.body, [&](const PrimExpr& e) {
      const auto found = e.op() == Op::read ? replacements.find(e->tensor.get()) : replacements.end();
      return found == replacements.end() ? e : expr::make_read(found->second, e->args);
    });
    if (stage.result >= 0 || stage.body->has_reduce) continue;

    Substitution standard;
    for (const Dim& axis : stage.axes) {
      std::vector<Dim>& variables = variables_by_extent[extent_of(axis)];
      while (variables.size() <= standard.size()) variables.push_back(make_variable("i", extent_of(axis)));
      standard.emplace_back(axis, variables[standard.size()]);
    }
    PrimExpr definition = expr::substitute(stage.body, standard);
    if (stage.is_packing) {
      // One product may have split the columns into heads where another did not, for the same panels.
      definition = expr::rewrite(
          definition, [](const PrimExpr& e) { return e.op() == Op::index ? PrimExpr(rejoin(e->index)) : e; });
    }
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
