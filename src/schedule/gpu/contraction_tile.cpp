#include "schedule/gpu/contraction_tile.h"

#include <algorithm>
#include <cmath>

#include "base/rounding.h"
#include "expr/build.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// A thread that would add up more terms than this adds them in blocks.
constexpr std::int64_t longest_plain_sum = 4096;
constexpr std::int64_t most_parts = 256;
/// Symbolic sides get a tile for each of these.
constexpr std::int64_t short_side = 128, long_side = 4096;

/// A contraction's sizes, as far as the choice of a tile goes.
struct Problem {
  std::int64_t batch, rows, columns, depth, longest_depth;
  std::int64_t row_bytes, column_bytes, total_bytes;  ///< For an element in shared memory.
  bool is_float_sum;
  /// Smaller tiles would be far from the best if a symbolic side turned out large.
  std::int64_t least_side;
  bool suits_tensor_cores;
};

/// Their products are exact in float32, so tensor cores give all the precision that the formula asks for.
bool multiplies_halves(const Contraction& form) {
  const PrimExpr a = as_half(form.a.value), b = as_half(form.b.value);
  return is_plain_product(form) && form.reduce.dtype() == DType::float32 && a.defined() && b.defined() &&
         a.dtype() == b.dtype();
}

/// Into how many parts `parts_of_contraction` has cut the terms while the sizes are small, if only then.
std::int64_t parts_while_small(const Contraction& form) {
  const Interval depth = range_of(volume(form.reduce->axes));
  const std::int64_t parts = form.batch.empty() ? 1 : range_of(extent_of(form.batch[0])).high;
  return parts > 0 && parts <= most_parts && depth.high == parts * depth.low ? parts : 1;
}

/// Symbolic axes are taken to hold, between them, `side`.
Problem describe(const Contraction& form, const DeviceInfo& device, std::int64_t side = short_side) {
  const bool is_sum = expr::Reduction(form.reduce).is_fold(Op::add);
  const std::int64_t cut = parts_while_small(form), parts = side == short_side ? cut : 1;
  const std::int64_t longest = range_of(volume(form.reduce->axes)).high;
  return {modest_volume(form.batch, 1) * parts,
          modest_volume(form.rows, side),
          modest_volume(form.columns, side),
          cut > 1 ? longest / parts : modest_volume(form.reduce->axes, side),
          longest,
          itemsize(form.a.value.dtype()) + (is_plain_product(form) ? 0 : 1),
          itemsize(form.b.value.dtype()),
          itemsize(form.reduce.dtype()),
          is_sum && is_float(form.reduce.dtype()),
          (volume(form.rows) * volume(form.columns)).is_constant() ? 8 : 32,
          device.has_tensor_cores() && multiplies_halves(form)};
}

std::int64_t operand_bytes(const Problem& problem, const ContractionTile& tile) {
  if (tile.has_matrices)
    return 2 * (tile.rows + tile.columns + matrix_side) * (tile.depth + matrix_side / 2) * 2;
  const std::int64_t widest = std::max(problem.row_bytes, problem.column_bytes);
  return 2 * (tile.rows + tile.columns) * (tile.depth + quad) * widest + 2 * cache_line_bytes;
}

std::int64_t totals_bytes(const Problem& problem, const ContractionTile& tile) {
  return tile.slices * tile.rows / tile.passes * (tile.columns + quad) * problem.total_bytes;
}

/// The 32-bit registers that a thread needs: totals, fragments of the operands, loads in flight, addresses.
std::int64_t registers(const Problem& problem, const ContractionTile& tile) {
  const std::int64_t operands = (tile.thread_rows + tile.thread_columns) * quad +
                                (tile.rows + tile.columns) * tile.depth / tile.threads();
  const std::int64_t elements = tile.thread_rows * tile.thread_columns * (tile.has_blocks ? 2 : 1) +
                                operands / (tile.has_matrices ? 2 : 1);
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
      resident_workgroups(tile.threads(), registers(problem, tile), operand_bytes(problem, tile));

  // Of one thread in one step: products, reads of shared memory, loads with their addresses, and the loop.
  const double terms = real(tile.depth / tile.slices),
               loaded = real((tile.rows + tile.columns) * tile.depth) / (tile.has_matrices ? 2 : 1);
  const double products = real(tile.thread_rows * tile.thread_columns);
  const double for_term =
      tile.has_matrices
          ? (0.8 * products + 3 * real(2 * tile.thread_rows + tile.thread_columns)) / matrix_side
          : products + 3 * real(tile.thread_rows + tile.thread_columns) / quad;
  const double instructions = terms * for_term + 12.6 * loaded / threads + 14.5;
  const double outputs = real(tile.rows * tile.columns);
  // The unit's time if it is never idle, and that of its workgroups if each wave has only itself to wait for.
  const double busy = for_unit * (steps * std::max(0.9 * instructions * threads / 128, loaded / 5) +
                                  outputs * (0.14 * real(tile.slices) + 0.23));
  const double waiting = std::ceil(for_unit / resident) *
                         (330 + 96 * outputs / threads + steps * std::max(754.0, 0.85 * instructions));
  return std::hypot(busy, waiting);
}

void for_each_candidate(const Problem& problem, const DeviceInfo& device,
                        FunctionRef<void(const ContractionTile&)> visit) {
  const auto consider = [&](ContractionTile tile) {
    if (tile.threads() < 64 || tile.threads() > most_threads(device)) return;
    tile.has_blocks = problem.is_float_sum && problem.longest_depth > tile.slices * longest_plain_sum;
    const std::int64_t room = tile.has_matrices ? device.most_shared_bytes() : device.shared_bytes;
    if (totals_bytes(problem, tile) > device.shared_bytes) tile.passes = tile.thread_rows / quad;
    if (std::max(operand_bytes(problem, tile), totals_bytes(problem, tile)) <= room &&
        registers(problem, tile) <= 184 &&
        (tile.rows + tile.columns) * tile.depth <= std::int64_t{tile.has_matrices ? 64 : 32} * tile.threads())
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
        const bool fills_warps = problem.suits_tensor_cores && rows >= down / 2 * matrix_side &&
                                 columns >= across / quad * matrix_side;
        for (std::int64_t slices = 1; slices <= 16; slices *= 2) {
          for (std::int64_t terms = quad; terms <= 32; terms *= 2)
            consider({rows, columns, down, across, slices * terms, slices});
          for (std::int64_t terms = matrix_side; terms <= 64 && fills_warps; terms *= 2)
            consider({rows, columns, down, across, slices * terms, slices, 1, false, true});
        }
      }
    }
  }
}

struct Choice {
  std::optional<ContractionTile> tile;
  double cycles = INFINITY;
};

/// Of those with that many threads, or of all.
Choice best_tile(const Problem& problem, const DeviceInfo& device, std::optional<int> threads = {}) {
  Choice best;
  for_each_candidate(problem, device, [&](const ContractionTile& tile) {
    if (threads.value_or(tile.threads()) != tile.threads()) return;
    if (const double cycles = estimate_cycles(problem, tile, device); cycles < best.cycles)
      best = {tile, cycles};
  });
  return best;
}

}  // namespace

std::optional<ContractionTile> choose_tile(const Contraction& form, const DeviceInfo& device) {
  const Problem problem = describe(form, device);
  if (problem.batch == 0 || std::min({problem.rows, problem.columns}) < quad || problem.depth < 2 * quad)
    return std::nullopt;
  return best_tile(problem, device).tile;
}

std::optional<std::pair<ContractionTile, ContractionTile>> choose_two_tiles(const Contraction& form,
                                                                            const DeviceInfo& device) {
  if (!device.is_gpu || (volume(form.rows) * volume(form.columns)).is_constant()) return std::nullopt;
  const Problem small = describe(form, device), large = describe(form, device, long_side);
  std::optional<std::pair<ContractionTile, ContractionTile>> best;
  double least = INFINITY;
  for (int threads = 64; threads <= most_threads(device); threads *= 2) {
    const Choice first = best_tile(small, device, threads), second = best_tile(large, device, threads);
    if (!first.tile || !second.tile || first.cycles * second.cycles >= least) continue;
    best.emplace(*first.tile, *second.tile);
    least = first.cycles * second.cycles;
  }
  return best;
}

Dim parts_of_contraction(const Contraction& form, const DeviceInfo& device) {
  const Dim sides = volume(form.rows) * volume(form.columns);
  if (!volume(form.batch).is_constant() || !volume(form.reduce->axes).is_constant()) return 1;
  const Problem whole = describe(form, device);
  if (!sides.is_constant() && (!device.is_gpu || !is_plain_product(form) || whole.suits_tensor_cores))
    return 1;
  const std::int64_t size = whole.batch * whole.rows * whole.columns;
  std::int64_t best = 1;
  double least = best_tile(whole, device).cycles;
  for (std::int64_t parts = 2; parts <= most_parts && whole.depth / parts >= 32;
       parts += divide_up(parts, 8)) {
    const bool is_even = whole.depth % (parts * (whole.suits_tensor_cores ? matrix_side : quad)) == 0;
    if (!is_even && (!is_plain_product(form) || whole.suits_tensor_cores || !sides.is_constant())) continue;
    Problem part = whole;
    part.batch *= parts;
    part.depth = part.longest_depth = divide_up(whole.depth, parts);
    // Its launch, and the totals' way through the cache.
    const double second_kernel =
        2600 + static_cast<double>(size) * static_cast<double>(parts + 1) / (8.0 * device.compute_units);
    const double cycles = best_tile(part, device).cycles * (is_even ? 1 : 1.1) + second_kernel;
    if (cycles < least) std::tie(best, least) = std::pair(parts, cycles);
  }
  return choose(is_less_equal(sides, 2 * whole.rows * whole.columns), best, 1);
}

bool is_plain_product(const Contraction& form) {
  const expr::Reduction reduction(form.reduce);
  const PrimExpr& term = reduction.sources[0];
  const auto is_operand = [&](const PrimExpr& e) {
    return e.same_as(form.a.value) || e.same_as(form.b.value);
  };
  return reduction.is_fold(Op::add) && term.op() == Op::mul && std::ranges::all_of(term->args, is_operand);
}

PrimExpr as_half(const PrimExpr& operand) {
  if (operand.op() == Op::cast) {
    const DType from = operand.arg(0).dtype();
    return from == DType::float16 || from == DType::bfloat16 ? operand.arg(0) : PrimExpr();
  }
  const PrimExpr inside =
      operand.op() == Op::if_then_else && is_zero(operand.arg(2)) ? as_half(operand.arg(1)) : PrimExpr();
  return inside.defined() ? expr::if_then_else(operand.arg(0), inside, expr::make_constant(inside.dtype(), 0))
                          : inside;
}

std::int64_t panel_width(const Contraction& form) {
  return std::min<std::int64_t>(32, divide_up(size_hint(volume(form.columns)), quad) * quad);
}

}  // namespace tensorkiln::schedule::gpu
