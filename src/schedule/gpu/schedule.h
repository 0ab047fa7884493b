// Tensor expressions to loop nests, for a device.
#pragma once

#include "ir/kernel.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::schedule::gpu {

/// As `schedule::schedule`, for a target that has a device. The kernel's scratch is its shared memory, of a
/// constant size.
LoopNest schedule(const Kernel& kernel, const Target& target);

}  // namespace tensorkiln::schedule::gpu
