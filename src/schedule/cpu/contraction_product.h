// A contraction as the CPU's template sees it: a matrix product, with its tile and its blocks.
#pragma once

#include "schedule/cpu/contraction_blocks.h"
#include "schedule/cpu/contraction_results.h"

namespace tensorkiln::schedule {

/// Steps of the reduction in one pass of the innermost loop.
inline constexpr std::int64_t unrolled_steps = 4;
/// A tile this short has registers to spare, and is usually alone, so it decodes its columns as it goes.
inline constexpr std::int64_t decoding_height = 2;

/// C[m, n] = consumer(the sum over `depth` of rows[m, depth] * columns[panel, depth, column]), for each value
/// of the form's batch axes. Its reads are flattened.
struct Product {
  Product(Builder& b, const Nest& nest, const Contraction& contraction, const Panels& panels);

  const Contraction& form;
  bool is_alone;  ///< Whether it is a kernel of its own, and not in a row group.
  RegisterTile tile;
  std::vector<Dim> depth;
  Dim m, n, panel, column;
  PrimExpr rows, columns;
  PrimExpr counts;  ///< Whether a term is part of the sum.
  Consumer consumer;
  Blocks blocks{};
  Dim depth_step;  ///< Along the outermost axis of the depth, for each piece.

  DType dtype() const { return form.reduce.dtype(); }
  Dim row_tiles() const { return ceildiv(extent_of(m), tile.rows); }
  /// How many terms one step along the outermost axis of the depth covers.
  Dim terms_in_step() const { return volume(std::span(depth).subspan(1)); }
  /// Whether the panels are used as they are, with no decoding.
  bool has_plain_columns() const { return as_plain_operand(columns).has_value(); }
  /// Whether a whole tile goes to the consumer straight from its registers.
  bool finishes_in_registers() const;
};

}  // namespace tensorkiln::schedule
