// The attention template, for a device: a workgroup sweeps blocks of keys for a tile of queries.
//
// Its threads are a grid. For the scores, the grid's columns have different keys; for the product with the
// values, they have different columns of those, and if that leaves some over, different keys too. A thread
// has the same queries in both, so it scales its own totals when a row's largest logit rises.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/rounding.h"
#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/gpu/operand_tile.h"
#include "schedule/gpu/templates.h"

namespace tensorkiln::schedule::gpu {
namespace {

struct AttentionTile {
  std::int64_t down, across;              ///< The grid of threads.
  std::int64_t thread_rows, thread_keys;  ///< One thread's scores.
  std::int64_t depth;                     ///< Of a score, in whole quads.
  std::int64_t thread_columns = quad, slices = 1;

  int threads() const { return static_cast<int>(down * across); }
  std::int64_t rows() const { return down * thread_rows; }
  std::int64_t keys() const { return across * thread_keys; }
  std::int64_t columns() const { return across / slices * thread_columns; }

  std::int64_t shared_bytes() const {
    const std::int64_t sweeping = (rows() + keys()) * (depth + quad) + keys() * columns() + columns() * quad +
                                  rows() * (keys() + across + 2 * quad),
                       finishing = rows() * (slices * (columns() + quad) + across + 1);
    return std::max(sweeping, finishing) * itemsize(DType::float32) + 5 * cache_line_bytes;
  }
  std::int64_t loads() const { return keys() * (depth + columns()) / threads(); }
  /// Totals, a block's, each row's sums, fragments, loads in flight, and addresses.
  std::int64_t registers() const {
    const std::int64_t widest = std::max(thread_keys, thread_columns);
    return thread_rows * (thread_columns + widest + 3) + (thread_rows + widest) * quad + loads() + 24;
  }
};

/// Cycles, in the manner of a contraction's estimate.
double estimate_cycles(const Attention& form, const AttentionTile& tile, const DeviceInfo& device) {
  const auto real = [](std::int64_t x) { return static_cast<double>(x); };
  const double workgroups = real(modest_volume(form.batch, 1)) *
                            real(divide_up(modest_volume(form.rows, default_size_hint), tile.rows()));
  const double blocks = real(divide_up(size_hint(volume(form.keys())), tile.keys()));
  const auto product = [&](std::int64_t columns, std::int64_t terms) {
    return real(terms) * (real(tile.thread_rows * columns) + 3 * real(tile.thread_rows + columns) / quad);
  };
  const double instructions =
      product(tile.thread_keys, tile.depth) + product(tile.thread_columns, tile.keys() / tile.slices) +
      real(tile.thread_rows * (30 * tile.thread_keys + 2 * tile.across + 30) + 6 * tile.loads());
  const double for_unit = std::ceil(workgroups / device.compute_units);
  const double busy = for_unit * blocks * instructions * tile.threads() / 128;
  const double waiting =
      std::ceil(for_unit / resident_workgroups(tile.threads(), tile.registers(), tile.shared_bytes())) *
      (2000 + blocks * instructions);
  return std::hypot(busy, waiting);
}

std::optional<AttentionTile> choose_tile(const Attention& form, const DeviceInfo& device) {
  const Dim depth = volume(form.score->axes), columns = volume(form.columns);
  if (!depth.is_constant() || !columns.is_constant() || form.rows.empty()) return std::nullopt;
  std::optional<AttentionTile> best;
  double least = INFINITY;
  const auto consider = [&](AttentionTile tile) {
    tile.thread_columns = divide_up(columns.value(), tile.across * quad) * quad;
    while (tile.columns() / 2 >= std::max(columns.value(), quad) && tile.keys() / tile.slices > quad)
      tile.slices *= 2;
    // Fewer would be far from the best if there turned out to be many queries.
    if (!volume(form.rows).is_constant() && tile.rows() < 16) return;
    if (tile.threads() < 64 || tile.threads() > most_threads(device) || tile.registers() > 200 ||
        tile.shared_bytes() > device.most_shared_bytes())
      return;
    if (const double cycles = estimate_cycles(form, tile, device); cycles < least)
      std::tie(best, least) = std::pair(tile, cycles);
  };
  for (const std::int64_t down : {4, 8, 16, 32}) {
    for (const std::int64_t across : {8, 16, 32}) {
      for (std::int64_t rows = 1; rows <= (device.is_gpu ? 2 * quad : 2); rows *= 2) {
        for (std::int64_t keys = 1; keys <= quad; keys *= 2)
          consider({down, across, rows, keys, divide_up(depth.value(), quad) * quad});
      }
    }
  }
  return best;
}

PrimExpr real(double x) { return expr::make_constant(DType::float32, x); }

/// What the threads of one workgroup do.
class Sweep {
 public:
  Sweep(Builder& b, const Nest& nest, const AttentionTile& tile, const Dim& group, const Dim& thread)
      : b_(b), nest_(nest), form_(*nest.attention()), tile_(tile), thread_(thread) {
    const std::vector<Dim> at = b.let_indices("tile", group, tiles(form_, tile));
    in_batch_ = Vectors{form_.batch}.locate(b, at[0], 0) + units_at_zero(nest.axes);
    row_tile_ = at[1];
    std::tie(row_place_, key_place_) = place_in_grid(b, thread, tile.down, tile.across);
    const std::int64_t column_places = tile.across / tile.slices;
    slice_ = b.let("slice", floordiv(key_place_, column_places), tile.slices);
    column_place_ = b.let("column", mod(key_place_, column_places), column_places);
    j_ = make_variable("j", b.let("length", substitute(form_.length, in_batch_), volume(form_.keys()) + 1));
    largest_ = filled("largest", tile.thread_rows, expr::lowest_value(DType::float32));
    total_ = filled("total", tile.thread_rows, real(0));
    mixed_ = filled("mixed", tile.thread_rows * tile.thread_columns, real(0));
  }

  static Shape tiles(const Attention& form, const AttentionTile& tile) {
    return {volume(form.batch), ceildiv(volume(form.rows), tile.rows())};
  }

  void run() {
    // The totals then take the operands' place in shared memory.
    b_.scope([&] { sweep(); });
    b_.barrier();
    finish();
  }

 private:
  PrimExpr localised(const PrimExpr& e) const {
    return rejoin_indices(b_.flatten(expr::substitute(e, in_batch_ + Vectors{form_.keys()}.at(j_, 0))));
  }

  expr::Tensor filled(std::string name, std::int64_t count, const PrimExpr& value) {
    expr::Tensor registers = b_.registers(std::move(name), DType::float32, count, 1);
    b_.unrolled(count, [&](const Dim& i) { b_.store(registers(i), value); });
    return registers;
  }

  void for_each_own(std::int64_t columns, FunctionRef<void(const Dim& row, const Dim& column)> body) {
    b_.unrolled(tile_.thread_rows,
                [&](const Dim& row) { b_.unrolled(columns, [&](const Dim& column) { body(row, column); }); });
  }

  Dim row_position(const Dim& i) const { return queries_.value().position(i); }

  /// The next block's keys and this one's values are in flight while this one's scores are computed.
  void sweep() {
    const Staging whole{tile_.depth, 1, tile_.threads(), thread_};
    OperandTile& queries = queries_.emplace(
        b_, Side{form_.rows, {localised(form_.query)}, tile_.rows(), tile_.thread_rows, row_place_},
        form_.score->axes, whole);
    OperandTile& keys =
        keys_.emplace(b_, Side{{j_}, {localised(form_.key)}, tile_.keys(), tile_.thread_keys, key_place_},
                      form_.score->axes, whole);
    OperandTile& values = values_.emplace(
        b_,
        Side{form_.columns, {localised(form_.value)}, tile_.columns(), tile_.thread_columns, column_place_},
        Axes{j_}, Staging{tile_.keys(), 1, tile_.threads(), thread_});
    const expr::Tensor weights = b_.scratch("weights", DType::float32, {tile_.rows(), tile_.keys() + quad}),
                       maxima = b_.scratch("maxima", DType::float32, {tile_.rows(), tile_.across + quad});

    const Dim blocks = ceildiv(extent_of(j_), tile_.keys());
    b_.branch(expr::lt(0, blocks), [&] {
      queries.fetch(row_tile_, 0);
      keys.fetch(0, 0);
      queries.put(0);
      keys.put(0);
    });
    b_.barrier();
    b_.loop("block", blocks, [&](const Dim& block) {
      const PrimExpr has_next = expr::lt(block + 1, blocks);
      values.fetch(0, block);
      b_.branch(has_next, [&] { keys.fetch(block + 1, 0); });
      const expr::Tensor logits = score(block, maxima);
      b_.barrier();
      values.put(0);
      b_.branch(has_next, [&] { keys.put(0); });
      const expr::Tensor factors = weigh(logits, maxima, weights);
      b_.barrier();
      mix(weights, factors);
    });
  }

  /// Gives the thread's logits, and leaves the largest of each of its rows in `maxima`.
  expr::Tensor score(const Dim& block, const expr::Tensor& maxima) {
    OperandTile &queries = queries_.value(), &keys = keys_.value();
    expr::Tensor logits = filled("logits", tile_.thread_rows * tile_.thread_keys, real(0));
    const auto own = [&](const Dim& row, const Dim& key) { return logits(row * tile_.thread_keys + key); };
    for_each_quad(b_, tile_.depth, [&](const Dim& first) {
      queries.read_fragment(0, first);
      keys.read_fragment(0, first);
      b_.unrolled(quad, [&](const Dim& term) {
        for_each_own(tile_.thread_keys, [&](const Dim& row, const Dim& key) {
          b_.store(own(row, key), expr::fma(queries.at(row, term)[0], keys.at(key, term)[0], own(row, key)));
        });
      });
    });

    const Vectors rows{form_.rows};
    b_.unrolled(tile_.thread_rows, [&](const Dim& row) {
      const Substitution query =
          rows.locate(b_, min(row_tile_ * tile_.rows() + row_position(row), rows.count() - 1), 0);
      const PrimExpr most = filled("most", 1, largest_(row))(0);
      b_.unrolled(tile_.thread_keys, [&](const Dim& key) {
        const Dim j = block * tile_.keys() + keys.position(key);
        const PrimExpr logit =
            expr::substitute(localised(expr::replace(form_.logit, form_.score, own(row, key))),
                             query + Substitution{{j_, min(j, extent_of(j_) - 1)}});
        b_.store(own(row, key),
                 expr::select(expr::lt(j, extent_of(j_)), logit, expr::lowest_value(DType::float32)));
        keep_larger(most, own(row, key));
      });
      b_.store(maxima(row_position(row), key_place_), most);
    });
    return logits;
  }

  /// This passes over a NaN, which reaches the sums.
  void keep_larger(const PrimExpr& most, const PrimExpr& x) {
    b_.store(most, expr::select(expr::gt(x, most), x, most));
  }

  /// Stores the powers of the logits, and gives the factor by which each row's earlier ones shrink.
  expr::Tensor weigh(const expr::Tensor& logits, const expr::Tensor& maxima, const expr::Tensor& weights) {
    expr::Tensor factors = b_.registers("factors", DType::float32, tile_.thread_rows, 1);
    b_.unrolled(tile_.thread_rows, [&](const Dim& row) {
      b_.store(factors(row), largest_(row));
      b_.unrolled(tile_.across / quad, [&](const Dim& vector) {
        const expr::Tensor others =
            read_quad([&](const Dim& i) { return maxima(row_position(row), vector * quad + i); });
        b_.unrolled(quad, [&](const Dim& i) { keep_larger(largest_(row), others(i)); });
      });
      const PrimExpr shift = SoftmaxSums::shift(largest_(row));
      b_.store(factors(row), expr::exp(factors(row) - shift));
      const PrimExpr sum = filled("sum", 1, real(0))(0);
      b_.unrolled(tile_.thread_keys, [&](const Dim& key) {
        const PrimExpr own = logits(row * tile_.thread_keys + key);
        b_.store(own, expr::exp(own - shift));
        b_.store(weights(row_position(row), keys_.value().position(key)), own);
        b_.store(sum, sum + own);
      });
      b_.store(total_(row), expr::fma(total_(row), factors(row), sum));
    });
    return factors;
  }

  expr::Tensor read_quad(FunctionRef<PrimExpr(const Dim&)> element) {
    expr::Tensor held = b_.registers("fragment", DType::float32, 1, quad);
    const Dim lane = make_variable("lane", quad);
    store_lanes(b_, lane, held(lane), element(lane));
    return held;
  }

  void mix(const expr::Tensor& weights, const expr::Tensor& factors) {
    OperandTile& values = values_.value();
    const expr::Tensor sums = filled("sums", tile_.thread_rows * tile_.thread_columns, real(0));
    const std::int64_t terms = tile_.keys() / tile_.slices;
    for_each_quad(b_, terms, [&](const Dim& first) {
      values.read_fragment(0, slice_ * terms + first);
      b_.unrolled(tile_.thread_rows, [&](const Dim& row) {
        const expr::Tensor weight =
            read_quad([&](const Dim& i) { return weights(row_position(row), slice_ * terms + first + i); });
        b_.unrolled(quad, [&](const Dim& term) {
          b_.unrolled(tile_.thread_columns, [&](const Dim& column) {
            const PrimExpr sum = sums(row * tile_.thread_columns + column);
            b_.store(sum, expr::fma(weight(term), values.at(column, term)[0], sum));
          });
        });
      });
    });
    for_each_own(tile_.thread_columns, [&](const Dim& row, const Dim& column) {
      const Dim i = row * tile_.thread_columns + column;
      b_.store(mixed_(i), expr::fma(mixed_(i), factors(row), sums(i)));
    });
  }

  /// Through shared memory, the threads' sums meet.
  void finish() {
    const expr::Tensor mixed = b_.scratch("mixed", DType::float32,
                                          {tile_.slices, tile_.rows(), tile_.columns() + quad}),
                       totals = b_.scratch("totals", DType::float32, {tile_.across, tile_.rows()}),
                       largest = b_.scratch("largest", DType::float32, {tile_.rows()});
    for_each_own(tile_.thread_columns, [&](const Dim& row, const Dim& column) {
      b_.store(mixed(slice_, row_position(row), values_.value().position(column)),
               mixed_(row * tile_.thread_columns + column));
    });
    b_.unrolled(tile_.thread_rows, [&](const Dim& row) {
      b_.store(totals(key_place_, row_position(row)), total_(row));
      b_.branch(expr::lt(key_place_, 1), [&] { b_.store(largest(row_position(row)), largest_(row)); });
    });
    b_.barrier();

    const Dim row = make_variable("row", tile_.rows()), column = make_variable("column", tile_.columns()),
              slice = expr::reduce_axis(tile_.slices), place = expr::reduce_axis(tile_.across);
    const PrimExpr result = form_.epilogue(nest_.body, {largest(row), expr::sum(totals(place, row), {place}),
                                                        expr::sum(mixed(slice, row, column), {slice})});
    const Vectors repeats{form_.repeats};
    b_.loop("repeat", repeats.count(), [&](const Dim& repeat) {
      const Substitution point = repeats.locate(b_, repeat, 0);
      store_tile(b_,
                 {form_.rows, form_.columns, row, column, expr::substitute(localised(nest_.element), point),
                  expr::substitute(localised(result), point), row_tile_ * tile_.rows(), 0},
                 tile_.threads(), thread_);
    });
  }

  Builder& b_;
  const Nest& nest_;
  const Attention& form_;
  const AttentionTile& tile_;
  Dim thread_, row_tile_, row_place_, key_place_, slice_, column_place_;
  Dim j_;  ///< One of the keys that exist.
  Substitution in_batch_;
  expr::Tensor largest_, total_, mixed_;  ///< The last two are of this thread's keys alone.
  std::optional<OperandTile> queries_, keys_, values_;
};

}  // namespace

bool can_sweep(const Attention& form, const DeviceInfo& device) {
  return choose_tile(form, device).has_value();
}

void schedule_attention(Builder& b, const Nest& nest) {
  const AttentionTile tile = choose_tile(*nest.attention(), device_of(b)).value();
  b.note({Template::attention,
          {tile.rows(), tile.keys()},
          fmt::format("{} threads, each on {}x{}", tile.threads(), tile.thread_rows, tile.thread_keys)});
  b.workgroups(product(Sweep::tiles(*nest.attention(), tile)), tile.threads(),
               [&](const Dim& group, const Dim& thread) { Sweep(b, nest, tile, group, thread).run(); });
}

}  // namespace tensorkiln::schedule::gpu
