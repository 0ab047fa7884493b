// The contraction template, for a device.
#pragma once

#include "schedule/gpu/contraction_tile.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

/// A workgroup computes a tile of the output, and each of its threads a smaller one in registers. The
/// operands go through shared memory a step of the depth at a time, and the next step's loads are in flight
/// while this one's are multiplied. They are any formulas of their axes, so a convolution needs no im2col.
/// The rest of the value is applied as the tile is stored.
void schedule_contraction(Builder& b, const Nest& nest, const TiledContraction& contraction);

}  // namespace tensorkiln::schedule::gpu
