// The pointwise template, for a device.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

/// Implements a collapsed nest with one thread for each vector of elements, and neighbouring threads on
/// neighbouring addresses. Operands that run along another axis are transposed in shared memory. A thread
/// does any reductions alone.
void schedule_pointwise(Builder& b, const Nest& nest);

}  // namespace tensorkiln::schedule::gpu
