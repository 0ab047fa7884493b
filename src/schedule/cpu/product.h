// The parts of the contraction template: the product as a GEMM, its epilogue, and its micro-kernel.
#pragma once

#include "schedule/cpu/blocking.h"
#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// Steps of K in one pass of the innermost loop.
inline constexpr std::int64_t unrolled_steps = 4;
/// A tile this short has registers to spare, and is usually alone, so it dequantises `b` as it goes.
inline constexpr std::int64_t dequantising_height = 2;

/// `element = value` for the row `m` and the column `n`, where `total` in the value stands for their sum.
struct Epilogue {
  Dim m, n;
  PrimExpr element, value, total;
  /// The same place within its block of rows and its panel, at which a sibling's result is passed on.
  Dim row_in_block, column;
};

/// C[m, n] = epilogue(the sum over `depth` of a[m, depth] * b[panel, depth, column]), for each value of the
/// form's batch axes. Its reads are flattened. For a dot instruction they are of words, which the depth
/// counts.
///
/// Siblings count as one product, whose panels are theirs in turns. Each takes its share of every round, so
/// that one thread makes the same heads of Q, K and V, and a gate's panel comes just before its partner.
struct Product {
  Product(Builder& builder, std::span<const Nest> nests, const expr::Tensor& intermediate);

  struct Sibling {
    Exprs reads;  ///< Of its `b` and its group's term, which are otherwise the same formulas for all.
    Epilogue epilogue;
    std::int64_t first_turn = 0, turns = 1;  ///< Its panels in each round.
  };

  const Contraction& form;  ///< The first sibling's.
  bool is_alone;            ///< Whether it is a kernel of its own, and not fused by rows.
  RegisterTile tile;
  Axes depth;
  Dim m, panel, column;
  PrimExpr a, b;
  PrimExpr counts;  ///< Whether a term is part of the sum.
  /// If there are groups: how many leading axes of the depth count them, and the term that each adds.
  std::size_t group_axes = 0;
  PrimExpr group_term;
  std::vector<Sibling> siblings;
  expr::Tensor passed_on;  ///< If defined, a panel of the first sibling's results, for the second's epilogue.
  Dim all_panels = 0;
  Blocks blocks{};
  Dim depth_step;  ///< Along the outermost axis of the depth, for each K block.

  DType dtype() const { return form.reduce.dtype(); }
  Dim row_tiles() const { return ceildiv(extent_of(m), tile.rows); }
  /// How many terms one step along the outermost axis of the depth covers.
  Dim terms_in_step() const { return volume(std::span(depth).subspan(1)); }
  /// Whether the panels are used as they are, with no dequantising.
  bool has_plain_panels() const { return as_plain_operand(b).has_value(); }
  /// Whether a whole tile goes to the epilogue straight from its registers.
  bool finishes_in_registers() const;
};

/// Applies an epilogue to one register tile's sums, and stores the results.
struct TileEpilogue {
  using Sum = FunctionRef<PrimExpr(const Dim& row, const Dim& column)>;

  Builder& b;
  const Epilogue& epilogue;
  RegisterTile shape;
  Substitution origin;  ///< The batch indices.
  Dim first_row, rows;  ///< The tile's real rows.
  Dim first_in_block;
  Dim panel;

  /// Whether the product has all the tile's columns.
  PrimExpr is_whole() const;
  /// Fetches what the tile will write, and what the epilogue reads beside it, where that is too large for L2.
  void prefetch() const;
  /// Inside `Lanes`: one vector of a whole tile.
  void store_vector(const Dim& row, const Dim& column, const PrimExpr& sum) const;
  // Outside `Lanes`: every row.
  void store_whole(Sum sum) const;
  void store_partial(Sum sum) const;

 private:
  PrimExpr at(const PrimExpr& e, const Dim& row, const Dim& column) const;
  PrimExpr value_at(const Dim& row, const Dim& column, const PrimExpr& sum) const;
};

/// Weights come from memory. While the tiles of a block use one panel, each prefetches its share of the next.
/// The shares are consecutive, and each is spread evenly over its tile's steps, so memory sees one steady
/// stream that is as slow as it can be.
struct Prefetcher {
  Dim current;    ///< The offset of the K block that is in use,
  PrimExpr next;  ///< and the first element of this tile's share of the next.
  std::int64_t width;
  Dim stride;  ///< The elements that a tile fetches for each step.
  std::int64_t fewest_tiles;

  /// Fetches the share that goes with `count` steps, of which the first is at `offset`.
  void fetch(Builder& b, const Dim& offset, std::int64_t count) const;
};

/// Some rows of a product by one K block of a panel.
struct Tile {
  using EpilogueBody = FunctionRef<void(const TileEpilogue&)>;

  Substitution origin;  ///< The batch indices.
  Dim first_row, rows;
  PrimExpr packed, dequantised;  ///< The panel's elements: as they are stored, and for a tall tile.
  PrimExpr group_term;           ///< For this panel.
  std::optional<Prefetcher> prefetcher;
  Span depth;            ///< Of the outermost axis of the reduction.
  expr::Tensor padding;  ///< If `a` is not padded with zeros, a run of its padding.
  expr::Tensor sums;
  Dim slot;  ///< In `sums`.
  /// Writes the body for the epilogue of whichever sibling the panel belongs to.
  FunctionRef<void(EpilogueBody)> with_epilogue;
};

/// The inner loops, which add the tile's K block to its sums. If the product `finishes_in_registers`, a whole
/// tile stores its results instead.
void emit_micro_kernel(Builder& b, const Product& p, const Tile& tile);

}  // namespace tensorkiln::schedule
