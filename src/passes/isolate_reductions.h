#pragma once

#include "ir/module.h"

namespace tensorkiln::passes {

/// Gives each reduction that is part of a larger expression a stage of its own, over just the variables that
/// it uses, so that `x[i, j] / sum(x[i, k])` sums each row once. One under a guard stays where it is.
void isolate_reductions(Module& module);

}  // namespace tensorkiln::passes
