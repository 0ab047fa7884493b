// The local rewrite rules that the builders apply.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

/// Something simpler than `op` on these operands, which are well typed and not narrow, or an undefined
/// expression. It has the same value for all inputs, NaNs and signed zeros included.
PrimExpr simplify(Op op, const Exprs& operands);

/// Whether every value of `from` is also a value of `to`.
bool is_lossless_cast(DType from, DType to);

}  // namespace tensorkiln::expr
