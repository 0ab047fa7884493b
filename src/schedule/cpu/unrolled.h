// The pointwise template for a block of results that share their arithmetic, as those of a small transform
// do.
#pragma once

#include "ir/group.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// A quick way to a value that is not always accurate. Each lane of a vector of results may vouch for all.
struct Estimate {
  PrimExpr value;
  PrimExpr exact;  ///< A reduction.
  /// A block's estimates stand if this holds at each point in some lane,
  PrimExpr suits_point;
  /// and this at some point in some lane.
  PrimExpr suits_block;

  /// As it stands in the body of a stage: the estimate where both conditions hold, and elsewhere the exact
  /// value.
  PrimExpr formula() const;
};

/// Writes the value out for every point of the nest's `unrolled` axes, so that each `select` on them is
/// settled and what the points have in common is computed once. Vectors lie along the last axis.
///
/// A reduction may stand only in an `Estimate`, of which there may be one. A block is done without it, and
/// done again with it if the estimates do not stand.
void schedule_unrolled(Builder& b, const Nest& nest);

/// The stage's body, with any estimate taken as it is.
PrimExpr usual_body(const Stage& stage);
/// How many times its work is done. A body that holds every choice is about as much as a block's pass along
/// one axis.
Dim evaluations(const Stage& stage);

}  // namespace tensorkiln::schedule
