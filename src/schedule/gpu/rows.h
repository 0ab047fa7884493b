// Row groups, for a device: a softmax or a layer norm as one kernel.
#pragma once

#include "ir/group.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

/// Whether the stages run well as one kernel, in which a team of threads takes each row through them all.
bool runs_by_rows(const Group& group, const DeviceInfo& device);

/// Implements such a group, whose stages read the kernel's arguments, and stores the last one at `element`.
/// Between stages, one value for a row is in registers and a short row is in shared memory. A row that is too
/// long for that, or of a symbolic length, is computed again wherever it is read.
void schedule_rows(Builder& b, const Group& group, const PrimExpr& element);

}  // namespace tensorkiln::schedule::gpu
