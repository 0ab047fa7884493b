// Widening quantised weights once for all the tiles that share them.
#pragma once

#include "ir/contraction.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Part of a panel: a span of the first of the `depth` axes, at most `longest`, with all of the others.
struct PanelPiece {
  std::vector<Dim> depth;
  Dim column;
  Span span;
  Dim longest;
};

/// Where `is_needed` holds, computes `formula` over the piece into scratch. Returns the element there.
PrimExpr decode_piece(Builder& b, const PanelPiece& piece, const RegisterTile& tile, const PrimExpr& formula,
                      const PrimExpr& is_needed);

}  // namespace tensorkiln::schedule
