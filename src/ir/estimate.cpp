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

std::int64_t most_terms(const expr::PrimExpr& e) {
  std::int64_t terms = 1;
  for (const expr::PrimExpr& reduce : expr::reductions_of(e))
    terms = std::max(terms, size_hint(volume(reduce->axes)));
  return terms;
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
  if (size_hint(extent) < 64) return 1;
  // Lanes are counted for 32 bits, so narrower integers need more of them to fill a register.
  std::int64_t widest = 1;
  expr::visit(e, [&](const expr::PrimExpr& node) {
    const bool is_plain = node.op() != expr::Op::read ? node.op() != expr::Op::if_then_else
                                                      : node.arg(0).op() == expr::Op::index;
    widest = std::max<std::int64_t>(widest, is_plain && !is_float(node.dtype()) ? itemsize(node.dtype()) : 4);
    return node.op() != expr::Op::read;
  });
  return chains_side_by_side(e) > 1 || widest == 1 ? 4 : widest == 2 ? 2 : 1;
}

}  // namespace tensorkiln::ir
