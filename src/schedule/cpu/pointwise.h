// The pointwise template.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Implements a nest without reductions: axes collapsed, the innermost one in vectors, and operands that run
/// along another axis transposed in registers.
void schedule_pointwise(Builder& b, const Nest& nest);

/// Tile sizes for a collapsed nest that give each chunk a microsecond or so of work. The innermost is a
/// multiple of `step`, or the whole axis.
std::vector<Dim> chunk_sizes(const Builder& b, const Nest& nest, std::int64_t step);

}  // namespace tensorkiln::schedule
