// Weights come from memory. While the tiles of a block use one panel, each fetches its share of the next.
#pragma once

#include "schedule/builder.h"

namespace tensorkiln::schedule {

/// The shares are consecutive, and each is spread evenly over its tile's steps, so memory sees one steady
/// stream that is as slow as it can be.
class Lookahead {
 public:
  /// A piece of a panel: `steps` rows of `width` elements, at the offset `current`.
  struct Piece {
    expr::Tensor buffer;
    Dim current, steps;
    std::int64_t width;
  };

  /// The piece that comes next is `distance` elements on. `tiles` use this one, and at least `fewest_tiles`
  /// are expected.
  Lookahead(Builder& b, Piece piece, const Dim& distance, const Dim& tiles, std::int64_t fewest_tiles);

  Lookahead for_tile(const Dim& tile) const;
  /// Fetches the share that goes with `count` steps, of which the first is at `offset`.
  void fetch(Builder& b, const Dim& offset, std::int64_t count) const;

 private:
  Piece piece_;
  Dim next_;
  Dim stride_;  ///< The elements that a tile fetches for each step.
  std::int64_t fewest_tiles_;
};

}  // namespace tensorkiln::schedule
