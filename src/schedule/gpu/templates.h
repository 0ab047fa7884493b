// A device's schedule templates.
#pragma once

#include "schedule/gpu/contraction_tile.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

/// Implements a collapsed nest with one thread for each vector of elements, and neighbouring threads on
/// neighbouring addresses. Operands that run along another axis are transposed in shared memory. A thread
/// does any reductions alone.
void schedule_pointwise(Builder& b, const Nest& nest);

/// Implements a collapsed nest with any reductions in it. Where the outputs are too few to fill the device,
/// or it is the terms that lie side by side, a subgroup of threads shares each output.
void schedule_reduction(Builder& b, const Nest& nest);

/// Into how many parts to cut the terms of a reduction that has too few outputs for even subgroups to fill
/// the device. 1 if it has enough.
Dim parts_of_reduction(std::span<const Dim> axes, const PrimExpr& reduce, const DeviceInfo& device);

/// A workgroup computes a tile of the output, and each of its threads a smaller one in registers. The
/// operands go through shared memory a step of the depth at a time, and the next step's loads are in flight
/// while this one's are multiplied. They are any formulas of their axes, so a convolution needs no im2col.
/// The epilogue is applied as the tile is stored.
void schedule_contraction(Builder& b, const Nest& nest, const ContractionTile& tile);

/// Whether the stages run well as one kernel, in which a subgroup of threads takes each row through them all.
bool runs_by_rows(const Kernel& kernel, const DeviceInfo& device);

/// Implements such a kernel.
/// Between stages, one value for a row is in registers and a short row is in shared memory. A row that is too
/// long for that, or of a symbolic length, is computed again wherever it is read.
void schedule_rows(Builder& b, const Kernel& kernel, const Storage& arguments);

}  // namespace tensorkiln::schedule::gpu
