// How a contraction is cut up for the caches and for threads.
#pragma once

#include "ir/contraction.h"

namespace tensorkiln::schedule {

/// A contraction's sizes, at typical values of its symbols.
struct ProductSizes {
  std::int64_t batch, rows, columns;
  std::int64_t depth;       ///< The terms of each sum,
  std::int64_t depth_unit;  ///< of which a piece takes a multiple of this many; or 0 if they cannot be cut.
  /// The elements that a row adds to those of its neighbours: fewer than `depth` under a sliding window.
  std::int64_t row_footprint;
  std::int64_t element_bytes;
};

/// A chunk multiplies a block of rows, which stays in L2, by a few panels, which stream through.
struct Blocks {
  std::int64_t tiles;  ///< Register tiles of rows.
  std::int64_t panels;
  /// If less than the depth, the chunk takes this many terms at a time, and keeps partial sums in between.
  std::int64_t piece;
  bool prefetches;  ///< Whether the panels are too many to stay in cache.
};

Blocks choose_blocks(const ProductSizes& sizes, const RegisterTile& tile, const Target& target);

}  // namespace tensorkiln::schedule
