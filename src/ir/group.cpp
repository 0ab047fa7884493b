#include "ir/group.h"

#include <algorithm>
#include <unordered_set>

#include "expr/printer.h"
#include "expr/traverse.h"
#include "symbolic/size_hints.h"

namespace tensorkiln::schedule {

Signature signature_of(const Group& group) {
  Signature signature{.key = std::to_string(group.row_axes) + (group.halo ? " with a halo" : "")};
  expr::Printer printer(expr::Printer::Names::anonymous);
  const auto add_symbols = [&](const Dim& dim) {
    for_each_atom(dim, [&](const AtomPtr& atom) {
      if (!atom->is_leaf() || atom->kind == AtomKind::variable) return;
      if (const Dim symbol = to_dim(atom); std::ranges::count(signature.symbols, symbol) == 0)
        signature.symbols.push_back(symbol);
    });
  };
  std::unordered_set<const expr::TensorNode*> known;
  const auto add_stage = [&](const Stage& stage) {
    known.insert(stage.tensor.get());
    signature.key += "\n" + printer.print(stage.tensor, stage.axes, stage.body);
    // A padded tensor's shape does not give the extents of its axes.
    for (const Dim& axis : stage.axes) signature.key += "\nover " + printer.print(extent_of(axis));
    for (const Dim& axis : stage.unrolled) signature.key += "\nunrolled " + printer.print(axis);
    std::ranges::for_each(stage.tensor.shape(), add_symbols);
    expr::for_each_dim(stage.body, add_symbols);
    expr::visit(stage.body, [&](const expr::PrimExpr& e) {
      if (e.op() == expr::Op::read && known.insert(e->tensor.get()).second) {
        signature.tensors.push_back(e->tensor);
        signature.key += (e->tensor->is_constant ? "\nconstant " : "\n") + printer.declare(e->tensor);
        std::ranges::for_each(e->tensor.shape(), add_symbols);
      } else if (expr::is_check(e.op())) {
        const auto position = std::ranges::find(signature.checks, e->label) - signature.checks.begin();
        if (position == std::ssize(signature.checks)) signature.checks.push_back(e->label);
        signature.key += "\ncheck " + std::to_string(position);
      }
      return true;
    });
  };
  std::ranges::for_each(group.stages, add_stage);
  if (group.shortcut) {
    signature.key += "\nwhere " + printer.print(group.shortcut->condition);
    add_symbols(group.shortcut->condition);
    std::ranges::for_each(group.shortcut->stages, add_stage);
  }
  signature.tensors.push_back(group.stages.back().tensor);
  for (const Dim& symbol : signature.symbols) signature.key += "\nhint " + std::to_string(size_hint(symbol));
  return signature;
}

}  // namespace tensorkiln::schedule
