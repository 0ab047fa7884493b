// The reduction template.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Implements a nest with any reductions in it. Vectors go along whichever is contiguous: the reduced axis
/// (row sums, dot products), or the output's innermost axis (column sums, pooling, depthwise convolution). In
/// the second case a tile of neighbouring outputs is held in registers, and overlapping windows share their
/// loads.
void schedule_reduction(Builder& b, const Nest& nest);

}  // namespace tensorkiln::schedule
