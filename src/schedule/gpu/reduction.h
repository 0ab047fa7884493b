// The reduction template, for a device.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

/// Implements a collapsed nest with any reductions in it. Where the outputs are too few to fill the device,
/// or it is the terms that lie side by side, a team of threads shares each output.
void schedule_reduction(Builder& b, const Nest& nest);

/// Into how many parts to cut the terms of a reduction that has too few outputs for even teams to fill the
/// device. 1 if it has enough.
Dim parts_of_reduction(std::span<const Dim> axes, const PrimExpr& reduce, const DeviceInfo& device);

}  // namespace tensorkiln::schedule::gpu
