// Turning `reduce` nodes into loops over register accumulators.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Several vectors that are computed side by side, to share loads and hide latency.
struct Bundle {
  Dim lane;
  /// Tells the vectors apart. Its extent is their number; nothing loops over it, since it is unrolled.
  Dim copy;

  int width() const { return static_cast<int>(extent_of(lane).value()); }
  std::int64_t size() const { return extent_of(copy).value(); }
};

/// Inside `Lanes`: computes the reductions in `value` with one accumulator for each lane and copy, and
/// returns `value` with reads of the accumulators in their place.
PrimExpr accumulate_across(Builder& b, const PrimExpr& value, const Bundle& bundle);
/// The same for a single vector.
PrimExpr accumulate_vector(Builder& b, const PrimExpr& value, const Dim& lane);
/// As `accumulate_across`, for one `reduce` node, giving every member of its tuple.
Exprs accumulate_tuple(Builder& b, const PrimExpr& original, const Bundle& bundle);

/// Outside `Lanes`: the same for one value, with vectors laid along an axis of each reduction.
PrimExpr accumulate_along(Builder& b, const PrimExpr& value);

/// Replaces each outermost reduction with what `compute` gives for its tuple, computing each tuple once. A
/// reduction under `if_then_else` gets the condition in its sources, so it is safe to compute anywhere.
PrimExpr replace_reductions(const PrimExpr& root, FunctionRef<Exprs(const PrimExpr&)> compute);

/// Relative time for each term of a `reduce` node, with vectors along one of its axes or of the output's.
double cost_along(const PrimExpr& reduce, const Dim& axis, int width);
/// The `reduce` node with merged axes, the best for vectors last.
PrimExpr order_for_vectors(const PrimExpr& reduce, int width);

}  // namespace tensorkiln::schedule
