#include "schedule/gpu/contraction_tile.h"

#include <algorithm>
#include <cmath>

#include "base/rounding.h"
#include "ir/estimate.h"
#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// A thread that would add up more terms than this adds them in blocks.
constexpr std::int64_t longest_plain_sum = 4096;
constexpr std::int64_t most_parts = 256;
constexpr double registers_in_unit = 65536, shared_bytes_in_unit = 228 << 10;

/// A contraction's sizes, as far as the choice of a tile goes.
struct Problem {
  std::int64_t batch, rows, columns, depth;
  std::int64_t row_bytes, column_bytes, total_bytes;  ///< For an element in shared memory.
  bool is_float_sum, has_symbolic_depth;
  /// Smaller tiles would be far from the best if a symbolic side turned out large.
  std::int64_t least_side;
};

/// Latency matters most at the smallest sizes, and tiles for those are not far from the best at large ones.
/// So symbolic axes are taken to hold, between them, just a short sequence.
std::int64_t modest_volume(std::span<const Dim> axes, std::int64_t least_if_symbolic) {
  Dim known = 1;
  for (const Dim& axis : axes) known = known * (extent_of(axis).is_constant() ? extent_of(axis) : 1);
  return std::max(size_hint(known), volume(axes).is_constant() ? 0 : least_if_symbolic);
}

Problem describe(const Contraction& form) {
  const bool is_sum = expr::Reduction(form.reduce).is_fold(Op::add);
  return {modest_volume(form.batch, 1),
          modest_volume(form.rows, 256),
          modest_volume(form.columns, 256),
          modest_volume(form.reduce->axes, 128),
          itemsize(form.a.value.dtype()) + (is_plain_product(form) ? 0 : 1),
          itemsize(form.b.value.dtype()),
          itemsize(form.reduce.dtype()),
          is_sum && is_float(form.reduce.dtype()),
          !volume(form.reduce->axes).is_constant(),
          (volume(form.rows) * volume(form.columns)).is_constant() ? 8 : 32};
}

std::int64_t operand_bytes(const Problem& problem, const ContractionTile& tile) {
  const std::int64_t widest = std::max(problem.row_bytes, problem.column_bytes);
  return 2 * (tile.rows + tile.columns) * (tile.depth + quad) * widest + 2 * cache_line_bytes;
}

std::int64_t totals_bytes(const Problem& problem, const ContractionTile& tile) {
  return tile.slices * tile.rows / tile.passes * (tile.columns + quad) * problem.total_bytes;
}

/// The 32-bit registers that a thread needs: totals, fragments of the operands, loads in flight, addresses.
std::int64_t registers(const Problem& problem, const ContractionTile& tile) {
  const std::int64_t elements = tile.thread_rows * tile.thread_columns * (tile.has_blocks ? 2 : 1) +
                                (tile.thread_rows + tile.thread_columns) * quad +
                                (tile.rows + tile.columns) * tile.depth / tile.threads();
  return elements * (std::max({problem.total_bytes, problem.row_bytes, problem.column_bytes}) >= 8 ? 2 : 1) +
         24;
}

/// Cycles, on a compute unit like NVIDIA's, where four schedulers each issue an instruction for 32 threads.
/// The constants are fitted to 1,831 timings of tiles on 25 products on an H200. Among those, the tile that
/// this prefers took on average 6% longer than the best.
double estimate_cycles(const Problem& problem, const ContractionTile& tile, const DeviceInfo& device) {
  const auto real = [](std::int64_t x) { return static_cast<double>(x); };
  const double workgroups = real(problem.batch) * real(divide_up(problem.rows, tile.rows)) *
                            real(divide_up(problem.columns, tile.columns));
  const double for_unit = std::ceil(workgroups / device.compute_units);
  const double threads = tile.threads(), steps = real(divide_up(problem.depth, tile.depth));
  const double resident =
      std::floor(std::min(registers_in_unit / (threads * real(registers(problem, tile))),
                          shared_bytes_in_unit / real(operand_bytes(problem, tile) + 1024)));

  // Of one thread in one step: products, reads of shared memory, loads with their addresses, and the loop.
  const double terms = real(tile.depth / tile.slices), loaded = real((tile.rows + tile.columns) * tile.depth);
  const double instructions = terms * real(tile.thread_rows * tile.thread_columns) +
                              3 * terms * real(tile.thread_rows + tile.thread_columns) / quad +
                              12.6 * loaded / threads + 14.5;
  const double outputs = real(tile.rows * tile.columns);
  // The unit's time if it is never idle, and that of its workgroups if each wave has only itself to wait for.
  const double busy = for_unit * (steps * std::max(0.9 * instructions * threads / 128, loaded / 5) +
                                  outputs * (0.14 * real(tile.slices) + 0.23));
  const double waiting = std::ceil(for_unit / std::max(resident, 1.0)) *
                         (330 + 96 * outputs / threads + steps * std::max(754.0, 0.85 * instructions));
  return std::hypot(busy, waiting);
}

void for_each_candidate(const Problem& problem, const DeviceInfo& device,
                        FunctionRef<void(const ContractionTile&)> visit) {
  const auto consider = [&](ContractionTile tile) {
    if (tile.threads() < 64 || tile.threads() > most_threads(device)) return;
    tile.has_blocks = problem.is_float_sum &&
                      (problem.has_symbolic_depth || problem.depth > tile.slices * longest_plain_sum);
    if (totals_bytes(problem, tile) > device.shared_bytes) tile.passes = tile.thread_rows / quad;
    if (std::max(operand_bytes(problem, tile), totals_bytes(problem, tile)) <= device.shared_bytes &&
        registers(problem, tile) <= 184 &&
        (tile.rows + tile.columns) * tile.depth <= std::int64_t{32} * tile.threads())
      visit(tile);
  };
  // On a CPU a large tile gains little, and takes several times as long to compile.
  const std::int64_t most_in_thread = device.is_gpu ? 2 * quad : quad;
  const auto sides_for = [&](std::int64_t size) {
    std::vector<std::int64_t> sides;
    for (std::int64_t side = 8; side <= 128 && (side == 8 || side < 2 * size); side *= 2) {
      if (side >= std::min(problem.least_side, size)) sides.push_back(side);
    }
    return sides;
  };
  for (const std::int64_t rows : sides_for(problem.rows)) {
    for (const std::int64_t columns : sides_for(problem.columns)) {
      for (const auto& [down, across] : {std::pair(quad, quad), {2 * quad, quad}, {2 * quad, 2 * quad}}) {
        if (down > most_in_thread || down == rows || across == columns) continue;
        for (std::int64_t slices = 1; slices <= 16; slices *= 2) {
          for (std::int64_t terms = quad; terms <= 32; terms *= 2)
            consider({rows, columns, down, across, slices * terms, slices});
        }
      }
    }
  }
}

struct Choice {
  std::optional<ContractionTile> tile;
  double cycles = INFINITY;
};

Choice best_tile(const Problem& problem, const DeviceInfo& device) {
  Choice best;
  for_each_candidate(problem, device, [&](const ContractionTile& tile) {
    if (const double cycles = estimate_cycles(problem, tile, device); cycles < best.cycles)
      best = {tile, cycles};
  });
  return best;
}

}  // namespace

std::optional<ContractionTile> choose_tile(const Contraction& form, const DeviceInfo& device) {
  const Problem problem = describe(form);
  if (problem.batch == 0 || std::min({problem.rows, problem.columns}) < quad || problem.depth < 2 * quad)
    return std::nullopt;
  return best_tile(problem, device).tile;
}

std::int64_t parts_of_contraction(const Contraction& form, const DeviceInfo& device) {
  const Dim size = volume(form.batch) * volume(form.rows) * volume(form.columns);
  if (!size.is_constant() || !volume(form.reduce->axes).is_constant()) return 1;
  const Problem whole = describe(form);
  std::int64_t best = 1;
  double least = best_tile(whole, device).cycles;
  for (std::int64_t parts = 2; parts <= most_parts && whole.depth / parts >= 32;
       parts += divide_up(parts, 8)) {
    const bool is_even = whole.depth % (parts * quad) == 0;
    if (!is_even && !is_plain_product(form)) continue;
    Problem part = whole;
    part.batch *= parts;
    part.depth = divide_up(whole.depth, parts);
    // Its launch, and the totals' way through the cache.
    const double second_kernel = 2600 + static_cast<double>(size.value()) * static_cast<double>(parts + 1) /
                                            (8.0 * device.compute_units);
    const double cycles = best_tile(part, device).cycles * (is_even ? 1 : 1.1) + second_kernel;
    if (cycles < least) std::tie(best, least) = std::pair(parts, cycles);
  }
  return best;
}

bool is_plain_product(const Contraction& form) {
  const expr::Reduction reduction(form.reduce);
  const PrimExpr& term = reduction.sources[0];
  const auto is_operand = [&](const PrimExpr& e) {
    return e.same_as(form.a.value) || e.same_as(form.b.value);
  };
  return reduction.is_fold(Op::add) && term.op() == Op::mul && std::ranges::all_of(term->args, is_operand);
}

std::int64_t panel_width(const Contraction& form) {
  return std::min<std::int64_t>(32, divide_up(size_hint(volume(form.columns)), quad) * quad);
}

}  // namespace tensorkiln::schedule::gpu
