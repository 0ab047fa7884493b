// What both code generators can know about the lanes of a vector.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::codegen {

/// For an inequality whose boundary lies between vectors, such as 8*i + lane < 64, the same condition without
/// the lane. For any other expression, nothing.
expr::PrimExpr same_in_all_lanes(const expr::PrimExpr& e, const Dim& lane);

}  // namespace tensorkiln::codegen
