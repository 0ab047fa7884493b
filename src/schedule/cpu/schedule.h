// Tensor expressions to loop nests.
#pragma once

#include "ir/kernel.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::schedule {

/// Gives each stage the template that its form calls for. The kernel's arguments follow
/// `signature_of(kernel)`.
LoopNest schedule(const Kernel& kernel, const Target& target, Economy economy = Economy::none);

}  // namespace tensorkiln::schedule
