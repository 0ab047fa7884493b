// Rewriting a Dim factor by factor.
#pragma once

#include "core/symbolic.h"

namespace tensorkiln {

/// Rebuilds `x` with each factor of its terms replaced. It is for `replace` to look inside an operation.
Dim map_factors(const Dim& x, FunctionRef<Dim(const AtomPtr&)> replace);

/// `x` with each `b*(a // b) + a % b` in it put back together as `a`.
Dim rejoin(const Dim& x);

}  // namespace tensorkiln
