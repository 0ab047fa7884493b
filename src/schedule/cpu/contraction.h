// The contraction template.
#pragma once

#include "ir/contraction.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Implements a contraction whose column operand is in panels: one register tile, blocked for the caches,
/// with the rest of the value applied to each tile before it is stored. The row operand is read where it
/// lies, so a convolution needs no im2col. The order of each sum does not depend on the threads.
void schedule_contraction(Builder& b, const Nest& nest, const Contraction& form, const Panels& panels);

}  // namespace tensorkiln::schedule
