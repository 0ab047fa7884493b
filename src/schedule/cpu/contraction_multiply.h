// The inner loops of a contraction, which keep one tile of sums in registers.
#pragma once

#include "schedule/cpu/contraction_lookahead.h"
#include "schedule/cpu/contraction_product.h"

namespace tensorkiln::schedule {

/// Some rows of a product by one piece of a panel.
struct Tile {
  Substitution origin;  ///< The batch indices.
  Dim first_row, rows;
  PrimExpr columns, decoded;  ///< The panel's elements: as they are packed, and for a tall tile.
  std::optional<Lookahead> ahead;
  Span depth;  ///< Of the outermost axis of the reduction.
  expr::Tensor sums;
  Dim slot;  ///< In `sums`.
  TileResults results;
};

/// Adds the tile's piece of the depth to its sums. If the product `finishes_in_registers`, a whole tile
/// stores its results instead.
void multiply_tile(Builder& b, const Product& p, const Tile& tile);

}  // namespace tensorkiln::schedule
