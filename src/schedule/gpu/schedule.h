// Tensor expressions to loop nests, for a device.
#pragma once

#include "ir/group.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::schedule::gpu {

/// As `schedule::schedule`, for a target that has a device. The kernel's scratch is its shared memory, of a
/// constant size.
Kernel schedule(const Group& group, const Target& target);

}  // namespace tensorkiln::schedule::gpu
