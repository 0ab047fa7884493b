// The pointwise template for a block of results that share their arithmetic, as those of a small transform
// do.
#pragma once

#include "schedule/group.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Writes the value out for every point of the nest's `unrolled` axes, so that each `select` on them is
/// settled and what the points have in common is computed once. Vectors lie along the last axis.
///
/// A reduction may stand only as the first choice of a `select` whose condition seldom holds. A block is done
/// without it, and done again in full if some lane wanted it.
void schedule_unrolled(Builder& b, const Nest& nest);

/// The stage's body, without any such reduction.
PrimExpr usual_body(const Stage& stage);
/// How many times its work is done. A body that holds every choice is about as much as a block's pass along
/// one axis.
Dim evaluations(const Stage& stage);

}  // namespace tensorkiln::schedule
