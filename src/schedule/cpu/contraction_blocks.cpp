#include "schedule/cpu/contraction_blocks.h"

#include <algorithm>
#include <cmath>

namespace tensorkiln::schedule {
namespace {

// On Zen 3, halving or doubling any of these three moves ResNet-50, MiniLM and BERT by under 2%.
constexpr double longest_piece = 1024;
constexpr double columns_for_each_piece = 64;  // That use a piece of the rows while it is in cache.
constexpr double fewest_tiles = 4;
/// Divides evenly among two, three, four or six threads.
constexpr double enough_chunks = 12;

double parts(double whole, double size) { return std::ceil(whole / size); }

}  // namespace

Blocks choose_blocks(const ProductSizes& sizes, const RegisterTile& tile, const Target& target) {
  // In doubles, which no product of sizes overflows.
  const auto real = [](std::int64_t size) { return static_cast<double>(std::max<std::int64_t>(size, 1)); };
  const double depth = real(sizes.depth), height = real(tile.rows), width = real(tile.columns());
  const double cache = real(target.l2_bytes / sizes.element_bytes);
  const double all_tiles = parts(real(sizes.rows), height), all_panels = parts(real(sizes.columns), width);

  // While every panel stays in cache, a chunk finishes a few whole rows, and so writes them in order.
  double tiles = fewest_tiles, panels = all_panels, piece = depth;
  const bool streams = depth * width * all_panels > cache / 2;
  if (streams) {
    // Half of L2 is for the rows, and a quarter each for this panel and the next.
    const double row = real(sizes.row_footprint), longest = std::min(longest_piece, cache / 4 / width);
    const bool overflows =
        all_tiles > 1 && (depth * width > cache / 4 || all_tiles * height * row > cache / 2);
    panels = 1;
    if (overflows && sizes.depth_unit > 0 && depth > longest) {
      const double unit = real(sizes.depth_unit);
      piece = std::min(depth, unit * parts(depth / parts(depth, longest), unit));
      panels = parts(columns_for_each_piece, width);
    }
    tiles = std::clamp(std::floor(cache / 2 / (std::min(row, piece) * height)), 2 * fewest_tiles,
                       std::max(all_tiles, 64.0));
  }
  const auto chunks = [&] { return real(sizes.batch) * parts(all_tiles, tiles) * parts(all_panels, panels); };
  while (chunks() < enough_chunks && panels > 1) panels = parts(panels, 2);
  while (chunks() < enough_chunks && std::min(tiles, all_tiles) >= 4 * fewest_tiles)
    tiles = parts(std::min(tiles, all_tiles), 2);
  return {static_cast<std::int64_t>(tiles), static_cast<std::int64_t>(panels),
          static_cast<std::int64_t>(piece), streams};
}

}  // namespace tensorkiln::schedule
