#include "ir/estimate.h"

#include "expr/traverse.h"

namespace tensorkiln::ir {

int weight_of(expr::Op op) {
  if (op <= expr::Op::parameter || op == expr::Op::bitcast) return 0;
  if ((op >= expr::Op::exp && op <= expr::Op::atanh) || op == expr::Op::pow) return 16;
  return op == expr::Op::div || op == expr::Op::sqrt ? 6 : 1;
}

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
