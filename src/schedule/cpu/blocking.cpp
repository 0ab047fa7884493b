#include "schedule/cpu/blocking.h"

#include <algorithm>
#include <cmath>

#include "base/rounding.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {
namespace {

using namespace ir;

constexpr std::int64_t most_vectors = 4;  // Across a register tile.

// On Zen 3, halving or doubling any of these three moves ResNet-50, MiniLM and BERT by under 2%.
constexpr double longest_k_block = 1024;
constexpr double columns_for_each_k_block = 64;  // That use a K block of the rows while it is in cache.
constexpr double fewest_tiles = 4;
/// Divides evenly among two, three, four or six threads.
constexpr double enough_chunks = 12;

double parts(double whole, double size) { return std::ceil(whole / size); }

/// A dot instruction that does not accumulate needs a register for its products, and one that saturates
/// another for the ones that widen them.
int temporaries(const Contraction& form, const Target& target) {
  if (!form.dot || target.broadcast_registers > 1) return 0;
  return form.dot->saturates ? 2 : form.dot->terms() == 2 ? 1 : 0;
}

/// With 16 registers, a tile that left half of them to float sums would wait for its loads.
bool holds_group_sums(const Contraction& form, const Target& target) {
  return form.group_sum.defined() && target.vector_registers >= 32 && target.broadcast_registers == 1;
}

}  // namespace

std::int64_t most_group_sums(const Target& target) {
  constexpr int for_operands_and_scales = 8;
  return (target.vector_registers - for_operands_and_scales) / 2;
}

std::optional<RegisterTile> tallest_register_tile(const Contraction& form, const Target& target,
                                                  std::int64_t columns) {
  const int lanes = target.lanes(form.reduce.dtype());
  const std::int64_t vectors = columns / lanes;
  if (columns % lanes != 0 || vectors > most_vectors) return std::nullopt;
  // Beside the accumulators, a step holds a row of column vectors and one broadcast: on AVX2, 6 x 2 + 2 + 1
  // of 16. Each row may also need an address register, and x86-64 has about eight to spare.
  const std::int64_t fit =
      (target.vector_registers - vectors - target.broadcast_registers - temporaries(form, target)) / vectors;
  const std::int64_t limit = holds_group_sums(form, target) ? most_group_sums(target) / vectors : 8;
  const std::int64_t rows = std::min({fit, limit, std::int64_t{8}, size_hint(volume(form.rows))});
  return RegisterTile{std::max<std::int64_t>(rows, 1), vectors, lanes};
}

RegisterTile choose_register_tile(std::span<const Contraction* const> siblings, const Target& target) {
  const Contraction& form = *siblings[0];
  const int lanes = target.lanes(form.reduce.dtype());

  RegisterTile best{};
  double least = 0;
  for (std::int64_t vectors = 1; vectors <= most_vectors; ++vectors) {
    const RegisterTile tile = tallest_register_tile(form, target, vectors * lanes).value();
    // Cycles for one step, on a core with two FMA units of latency 4 and two load ports, which are best kept
    // idle.
    const auto products = static_cast<double>(tile.rows * vectors),
               loads = static_cast<double>(tile.rows + vectors);
    const double cycles =
        std::max({products / 2, loads / 2, 4.0}) + loads / 20 + static_cast<double>(vectors) / 8;
    std::int64_t panels = 0;
    for (const Contraction* sibling : siblings)
      panels += divide_up(size_hint(volume(sibling->columns)), tile.columns());
    const double time = cycles * static_cast<double>(panels) / static_cast<double>(tile.rows);
    if (vectors == 1 || time < least) std::tie(best, least) = std::pair(tile, time);
  }
  return best;
}

Blocks choose_blocks(const ProductSizes& sizes, const RegisterTile& tile, const Target& target) {
  // In doubles, which no product of sizes overflows.
  const auto real = [](std::int64_t size) { return static_cast<double>(std::max<std::int64_t>(size, 1)); };
  const double depth = real(sizes.depth), height = real(tile.rows), width = real(tile.columns());
  const double cache = real(target.l2_bytes / sizes.element_bytes);
  const double all_tiles = parts(real(sizes.rows), height), all_panels = parts(real(sizes.columns), width);

  // While every panel stays in cache, a chunk finishes a few whole rows, and so writes them in order.
  double tiles = fewest_tiles, panels = all_panels, k_block = depth;
  const bool streams = depth * width * all_panels > cache / 2;
  if (streams) {
    // Half of L2 is for the rows, and a quarter each for this panel and the next.
    const double row = real(sizes.row_footprint), longest = std::min(longest_k_block, cache / 4 / width);
    const bool overflows =
        all_tiles > 1 && (depth * width > cache / 4 || all_tiles * height * row > cache / 2);
    panels = 1;
    if (overflows && sizes.depth_unit > 0 && depth > longest) {
      const double unit = real(sizes.depth_unit);
      k_block = std::min(depth, unit * parts(depth / parts(depth, longest), unit));
      panels = parts(columns_for_each_k_block, width);
    }
    tiles = std::clamp(std::floor(cache / 2 / (std::min(row, k_block) * height)), 2 * fewest_tiles,
                       std::max(all_tiles, 64.0));
  }
  const auto chunks = [&] { return real(sizes.batch) * parts(all_tiles, tiles) * parts(all_panels, panels); };
  while (chunks() < enough_chunks && panels > 1) panels = parts(panels, 2);
  while (chunks() < enough_chunks && std::min(tiles, all_tiles) >= 4 * fewest_tiles)
    tiles = parts(std::min(tiles, all_tiles), 2);
  return {static_cast<std::int64_t>(tiles), static_cast<std::int64_t>(panels),
          static_cast<std::int64_t>(k_block), streams};
}

}  // namespace tensorkiln::schedule
