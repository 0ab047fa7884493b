// Where subnormals may count as zero. docs/accuracy.md states the policy.
#pragma once

#include "passes/row_groups.h"

namespace tensorkiln::passes {

/// If some weights have decayed into subnormals, marks the float32 products that may flush them: those whose
/// errors, of about 1e-38, nothing later in the program can magnify. That takes the program's inputs to be of
/// moderate size, which each run checks.
void mark_flushing(std::span<Unit> units, const Outline& outline, const expr::Function& function);

}  // namespace tensorkiln::passes
