// Bounds checks for the reads in a formula from a user or a file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "expr/expr.h"
#include "symbolic/guard.h"

namespace tensorkiln::expr {

/// `body`, the element of the tensor `owner` at `axes`, changed so that it reads nothing outside a tensor
/// while the guards that this appends hold. Whether or not an index has a check now:
///  - one that is in range under the `if_then_else` conditions around it ends up with none;
///  - one whose extremes are formulas of sizes gets a guard, which fails only if some read is out of range;
///  - one that is provably out of range gets a guard whose condition is 0;
///  - any other is checked at each element.
PrimExpr check_reads(std::span<const Dim> axes, const PrimExpr& body, const std::string& owner,
                     std::vector<Guard>& guards);

}  // namespace tensorkiln::expr
