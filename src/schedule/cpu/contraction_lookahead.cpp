#include "schedule/cpu/contraction_lookahead.h"

#include <algorithm>

namespace tensorkiln::schedule {

Lookahead::Lookahead(Builder& b, Piece piece, const Dim& distance, const Dim& tiles,
                     std::int64_t fewest_tiles)
    : piece_(std::move(piece)),
      next_(piece_.current + distance),
      // A lone tile is better served by the hardware's own prefetcher, so it stays on one line.
      stride_(
          b.let("stride", is_less_equal(2, tiles) * ceildiv(piece_.width, max(tiles, 1)), piece_.width + 1)),
      fewest_tiles_(std::max<std::int64_t>(fewest_tiles, 2)) {}

Lookahead Lookahead::for_tile(const Dim& tile) const {
  Lookahead share = *this;
  share.next_ = next_ + tile * piece_.steps * stride_;
  return share;
}

void Lookahead::fetch(Builder& b, const Dim& offset, std::int64_t count) const {
  const auto step = divide_exactly(offset - piece_.current, piece_.width);
  if (!step || stride_ == 0) return;
  const std::int64_t line = cache_line_bytes / itemsize(piece_.buffer.dtype());
  for (std::int64_t i = 0; i * fewest_tiles_ < count * piece_.width; i += line)
    b.prefetch(piece_.buffer(next_ + *step * stride_ + i));
}

}  // namespace tensorkiln::schedule
