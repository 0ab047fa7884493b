// Elements of a tensor that is several others end to end.
#pragma once

#include "expr/build.h"

namespace tensorkiln::expr {

/// `element(k)` for the piece k in which `position` falls, found by bisection. `starts` has where each piece
/// begins, and the first of them has the number `first`.
inline PrimExpr by_piece(const Dim& position, std::span<const Dim> starts,
                         FunctionRef<PrimExpr(std::size_t)> element, std::size_t first = 0) {
  if (starts.size() == 1) return element(first);
  const std::size_t half = starts.size() / 2;
  return if_then_else(lt(position, starts[half]), by_piece(position, starts.first(half), element, first),
                      by_piece(position, starts.subspan(half), element, first + half));
}

}  // namespace tensorkiln::expr
