// Tensor expressions to loop nests.
#pragma once

#include "ir/group.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::schedule {

/// Gives each stage the template that its form calls for. The kernel's arguments follow
/// `signature_of(group)`.
Kernel schedule(const Group& group, const Target& target);

}  // namespace tensorkiln::schedule
