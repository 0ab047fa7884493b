// Running sums and their like: reductions of the terms from the start of a run up to each element.
#pragma once

#include "ir/axes.h"

namespace tensorkiln::ir {

struct Running {
  PrimExpr reduce;
  PrimExpr term;  ///< At a position of a run.
  bool is_exclusive;
};

/// How an axis is cut into runs, each of which starts from nothing.
struct Runs {
  std::size_t axis;
  Dim period;  ///< The length of a run: a constant, or the whole axis.
  Dim run, position;
  /// Reverses the axis if the runs start at its far end. The rest is in terms of the reversed axis.
  Substitution mirror{};
  PrimExpr body{};
  std::vector<Running> reductions{};

  /// For a body whose reductions all have the same runs.
  static std::optional<Runs> match(std::span<const Dim> axes, const PrimExpr& body);
};

}  // namespace tensorkiln::ir
