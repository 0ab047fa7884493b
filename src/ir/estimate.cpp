#include "ir/estimate.h"

#include "expr/traverse.h"

namespace tensorkiln::ir {

Dim operation_count(const expr::PrimExpr& e) {
  Dim count = 0;
  expr::visit(e, [&](const expr::PrimExpr& node) {
    if (node.op() != expr::Op::reduce) {
      count = count + weight_of(node.op());
      return true;
    }
    for (const expr::PrimExpr& source : expr::Reduction(node).sources) {
      count = count + volume(node->axes) * (operation_count(source) + 1);
    }
    return false;
  });
  return count;
}

int chains_side_by_side(const expr::PrimExpr& e) {
  bool has_chain = false;
  expr::visit(e, [&](const expr::PrimExpr& node) {
    has_chain = has_chain || (weight_of(node.op()) > 8 && node.dtype() == DType::float32);
    return true;
  });
  return has_chain && !e->has_reduce && size_hint(operation_count(e)) <= 64 ? 4 : 1;
}

int vectors_side_by_side(const expr::PrimExpr& e, const Dim& extent) {
  return size_hint(extent) >= 64 && chains_side_by_side(e) > 1 ? 4 : 1;
}

}  // namespace tensorkiln::ir
