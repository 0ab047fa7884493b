// How a contraction is cut up: for the registers, for the caches and for threads.
#pragma once

#include "ir/contraction.h"
#include "target/target.h"

namespace tensorkiln::schedule {

/// The block of the output that the micro-kernel holds in registers.
struct RegisterTile {
  std::int64_t rows, vectors;
  int lanes;

  std::int64_t columns() const { return vectors * lanes; }
};

/// The fastest tile for a contraction on the target, or for some siblings together.
RegisterTile choose_register_tile(std::span<const ir::Contraction* const> siblings, const Target& target);
/// The tallest tile with the given number of columns, unless the target's registers cannot be arranged so.
std::optional<RegisterTile> tallest_register_tile(const ir::Contraction& form, const Target& target,
                                                  std::int64_t columns);

/// A tile of up to this many vectors has registers for both a group's integer sums and the float sums of all
/// the groups.
std::int64_t most_group_sums(const Target& target);

/// A contraction's sizes, at its symbols' hints.
struct ProductSizes {
  std::int64_t batch, rows, columns;
  std::int64_t depth;       ///< K, the terms of each sum,
  std::int64_t depth_unit;  ///< of which a K block takes a multiple of this many; or 0 if it cannot be cut.
  /// The elements that a row adds to those of its neighbours: fewer than `depth` under a sliding window.
  std::int64_t row_footprint;
  std::int64_t element_bytes;
};

/// A chunk multiplies a block of rows, which stays in L2, by a few panels, which stream through.
struct Blocks {
  std::int64_t tiles;  ///< Register tiles of rows.
  std::int64_t panels;
  /// If less than K, the chunk takes this many terms at a time, and keeps partial sums in between.
  std::int64_t k_block;
  bool prefetches;  ///< Whether the panels are too many to stay in cache.
};

Blocks choose_blocks(const ProductSizes& sizes, const RegisterTile& tile, const Target& target);

}  // namespace tensorkiln::schedule
