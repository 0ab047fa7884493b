// The step that every rewrite of a Dim shares.
#pragma once

#include "core/symbolic.h"

namespace tensorkiln {

/// Rebuilds `x` with each factor of its terms replaced. It is for `replace` to look inside an operation.
Dim map_factors(const Dim& x, FunctionRef<Dim(const AtomPtr&)> replace);

}  // namespace tensorkiln
