// The CPU's schedule templates. Each appends loops to a builder, and so nests in any other.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Implements the nest with the template that its form calls for.
void schedule_nest(Builder& b, const Nest& nest);

/// Implements a nest without reductions: axes collapsed, the innermost one in vectors, and operands that run
/// along another axis transposed in registers.
void schedule_pointwise(Builder& b, const Nest& nest);

/// Tile sizes for a collapsed nest that give each chunk a microsecond or so of work. The innermost is a
/// multiple of `step`, or the whole axis.
std::vector<Dim> chunk_sizes(const Builder& b, const Nest& nest, std::int64_t step);

/// Implements a nest with any reductions in it. Vectors go along whichever is contiguous: the reduced axis
/// (row sums, dot products), or the output's innermost axis (column sums, pooling, depthwise convolution). In
/// the second case a tile of neighbouring outputs is held in registers, and overlapping windows share their
/// loads.
void schedule_reduction(Builder& b, const Nest& nest);

/// If each element of a collapsed nest reduces the terms up to its own place on an axis, or in a block of
/// that axis, implements it in one pass that carries the total along.
bool try_running(Builder& b, const Nest& nest);

/// Implements a contraction whose `b` is packed, or several siblings: one micro-kernel, blocked for the
/// caches, with the epilogue applied to each register tile. `a` is read where it lies, so a convolution needs
/// no im2col. The order of each sum does not depend on the threads.
///
/// If a sibling's `element` is a read of `passed_on`, its results go to the next one's epilogue alone.
void schedule_contraction(Builder& b, std::span<const Nest> siblings, const expr::Tensor& passed_on = {});

/// Writes the body out for every point of the nest's unrolled axes, so that each `select` on them is settled
/// and what the points have in common is computed once. Vectors lie along the last axis. A reduction may
/// stand only in an `Estimate`.
void schedule_unrolled(Builder& b, const Nest& nest);

/// Implements a Hadamard transform along the last axis, in registers.
void schedule_butterflies(Builder& b, const Nest& nest);

/// Implements attention as a sweep over blocks of keys, with a running maximum and sum. It stores no scores,
/// packs no operand, and skips the keys at either end that the mask's formula hides.
void schedule_attention(Builder& b, const Nest& nest);

/// Tile-level fusion: for each tile of rows, runs every stage's own template on those rows. The stages that
/// are not outputs store their results in scratch.
void schedule_rows(Builder& b, const Kernel& kernel, const Storage& arguments);

}  // namespace tensorkiln::schedule
