// The contraction template, for a device.
#include <fmt/core.h>

#include <algorithm>

#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/gpu/operand_tile.h"
#include "schedule/gpu/templates.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// Of a long sum, as a thread adds it up.
constexpr std::int64_t terms_in_block = 512;

/// What the threads of one workgroup do.
class Workgroup {
 public:
  Workgroup(Builder& b, const Nest& nest, const ContractionTile& tile, const Dim& group, const Dim& thread)
      : b_(b),
        nest_(nest),
        form_(*nest.contraction()),
        tile_(tile),
        thread_(thread),
        steps_(ceildiv(volume(form_.reduce->axes), tile_.depth)) {
    locate(group);
    const std::int64_t count = tile_.thread_rows * tile_.thread_columns;
    totals_ = b.registers("totals", form_.reduce.dtype(), count, 1);
    if (tile_.has_blocks) blocks_ = b.registers("blocks", form_.reduce.dtype(), count, 1);
  }

  static Shape tiles(const Contraction& form, const ContractionTile& tile) {
    return {volume(form.batch), ceildiv(volume(form.rows), tile.rows),
            ceildiv(volume(form.columns), tile.columns)};
  }

  void run() {
    const PrimExpr identity = expr::Reduction(form_.reduce).identities[0];
    for_each_total([&](const Dim& i) {
      b_.store(totals_(i), identity);
      if (tile_.has_blocks) b_.store(blocks_(i), identity);
    });
    // The totals then take the operands' place in shared memory.
    b_.scope([&] { multiply(); });
    if (tile_.has_blocks)
      for_each_total([&](const Dim& i) { b_.store(totals_(i), blocks_(i) + totals_(i)); });
    finish();
  }

 private:
  void locate(const Dim& group) {
    // The side with fewer tiles varies faster, so that the larger operand is fetched into the cache once.
    Shape counts = tiles(form_, tile_);
    const bool rows_vary_faster = size_hint(counts[1]) < size_hint(counts[2]);
    if (rows_vary_faster) std::swap(counts[1], counts[2]);
    std::vector<Dim> at = b_.let_indices("tile", group, counts);
    if (rows_vary_faster) std::swap(at[1], at[2]);
    row_tile_ = at[1];
    column_tile_ = at[2];
    in_batch_ = Vectors{form_.batch}.locate(b_, at[0], 0) + units_at_zero(nest_.axes);

    // Threads 0 and 1 have the same columns, and 0 and 2 the same rows. Shared memory serves such pairs at
    // once, which halves the time that a read of 16 bytes takes.
    const std::int64_t down = tile_.rows / tile_.thread_rows, across = tile_.columns / tile_.thread_columns;
    slice_ = b_.let("slice", floordiv(thread_, down * across), tile_.slices);
    row_place_ = b_.let("row", mod(floordiv(thread_, 2 * across), down / 2) * 2 + mod(thread_, 2), down);
    column_place_ = b_.let("column", mod(floordiv(thread_, 2), across), across);
  }

  PrimExpr localised(const PrimExpr& e) const { return b_.flatten(expr::substitute(e, in_batch_)); }

  void for_each_total(Builder::IndexedBody body) {
    b_.unrolled(tile_.thread_rows * tile_.thread_columns, body);
  }

  void multiply() {
    Exprs row_values = {localised(form_.a.value)};
    if (form_.guard.defined()) {
      row_values.push_back(localised(form_.guard));
    } else if (!is_plain_product(form_) && mod(volume(form_.reduce->axes), tile_.depth) != 0) {
      row_values.push_back(expr::make_constant(DType::bool_, true));
    }
    const std::int64_t stages = steps_ == 1 ? 1 : 2;
    rows_.emplace(b_, Side{form_.rows, row_values, tile_.rows, tile_.thread_rows, row_tile_, row_place_},
                  form_.reduce->axes, tile_, stages, thread_);
    columns_.emplace(b_,
                     Side{form_.columns,
                          {localised(form_.b.value)},
                          tile_.columns,
                          tile_.thread_columns,
                          column_tile_,
                          column_place_},
                     form_.reduce->axes, tile_, stages, thread_);

    // Each turn loads one step and multiplies the step before it.
    b_.loop("turn", steps_ + 1, [&](const Dim& turn) {
      b_.branch(expr::lt(turn, steps_), [&] {
        const Dim step = b_.let("step", min(turn, steps_ - 1), steps_);
        for (auto* side : {&rows_, &columns_}) side->value().fetch(step);
      });
      b_.branch(expr::lt(0, turn), [&] { multiply_step(mod(turn + 1, stages), turn); });
      b_.branch(expr::lt(turn, steps_), [&] {
        for (auto* side : {&rows_, &columns_}) side->value().put(mod(turn, stages));
      });
      b_.barrier();
    });
  }

  void multiply_step(const Dim& stage, const Dim& steps_done) {
    const std::int64_t terms = tile_.depth / tile_.slices;
    const auto four_terms = [&](const Dim& i) {
      for (auto* side : {&rows_, &columns_}) side->value().read_fragment(stage, slice_ * terms + i * quad);
      b_.unrolled(quad, [&](const Dim& term) {
        b_.unrolled(tile_.thread_rows, [&](const Dim& row) {
          b_.unrolled(tile_.thread_columns, [&](const Dim& column) { add_term(row, column, term); });
        });
      });
    };
    device_of(b_).is_gpu ? b_.unrolled(terms / quad, four_terms) : b_.loop("quad", terms / quad, four_terms);
    if (!tile_.has_blocks) return;
    b_.branch(expr::eq(mod(steps_done, terms_in_block / terms), 0), [&] {
      for_each_total([&](const Dim& i) {
        b_.store(blocks_(i), blocks_(i) + totals_(i));
        b_.store(totals_(i), expr::make_constant(totals_.dtype(), -0.0));
      });
    });
  }

  void add_term(const Dim& row, const Dim& column, const Dim& k) {
    const Exprs a = rows_.value().at(row, k);
    const PrimExpr b = columns_.value().at(column, k)[0],
                   total = totals_(row * tile_.thread_columns + column);
    const PrimExpr next = form_.fold(total, form_.unguarded_term(a[0], b));
    b_.store(total, a.size() > 1 ? expr::select(a[1], next, total) : next);
  }

  /// Through shared memory, the slices' totals meet, and neighbouring threads get neighbouring outputs.
  void finish() {
    const std::int64_t rows = tile_.rows / tile_.passes, own_rows = tile_.thread_rows / tile_.passes;
    const expr::Tensor held =
        b_.scratch("totals", totals_.dtype(), {tile_.slices, rows, tile_.columns + quad});
    for (std::int64_t pass = 0; pass < tile_.passes; ++pass) {
      if (pass > 0) b_.barrier();
      b_.unrolled(own_rows, [&](const Dim& row) {
        b_.unrolled(tile_.thread_columns / quad, [&](const Dim& vector) {
          const Dim lane = make_variable("lane", quad), column = vector * quad + lane;
          store_lanes(b_, lane, held(slice_, rows_.value().position(row), columns_.value().position(column)),
                      totals_((pass * own_rows + row) * tile_.thread_columns + column));
        });
      });
      b_.barrier();
      store_outputs(held, row_tile_ * tile_.rows + pass * rows);
    }
  }

  void store_outputs(const expr::Tensor& held, const Dim& first_row) {
    const Dim slice = expr::reduce_axis(tile_.slices),
              offset = make_variable("offset", held.shape()[1] * held.shape()[2]);
    const PrimExpr total = b_.flatten(held(slice, 0, offset));
    Exprs parts = {localised(nest_.element),
                   localised(expr::replace(nest_.body, form_.reduce,
                                           expr::with_sources(form_.reduce, {total}, {slice})))};
    Vectors rows{form_.rows}, columns{form_.columns};
    merge_axes(rows.axes, parts);
    merge_axes(columns.axes, parts);
    columns.width = mod(extent_of(columns.axes.back()), quad) == 0 ? quad : 1;

    const std::int64_t in_row = tile_.columns / columns.width, count = held.shape()[1].value() * in_row;
    b_.loop("output", ceildiv(count, tile_.threads()), [&](const Dim& turn) {
      const Dim vector = turn * tile_.threads() + thread_, lane = make_variable("lane", columns.width);
      const Dim down = floordiv(vector, in_row), across = mod(vector, in_row);
      const Dim row = first_row + down, column = column_tile_ * in_row + across;
      b_.branch(expr::lt(vector, count) & expr::lt(row, rows.count()) & expr::lt(column, columns.count()),
                [&] {
                  Substitution point = rows.locate(b_, row, lane);
                  point = point + columns.locate(b_, column, lane);
                  point.emplace_back(offset, down * held.shape()[2] + across * columns.width + lane);
                  store_lanes(b_, lane, expr::substitute(parts[0], point), expr::substitute(parts[1], point));
                });
    });
  }

  Builder& b_;
  const Nest& nest_;
  const Contraction& form_;
  const ContractionTile& tile_;
  Dim thread_, steps_;
  Dim row_tile_, column_tile_, slice_, row_place_, column_place_;
  Substitution in_batch_;
  expr::Tensor totals_, blocks_;
  std::optional<OperandTile> rows_, columns_;
};

}  // namespace

void schedule_contraction(Builder& b, const Nest& nest, const ContractionTile& tile) {
  b.note({Template::contraction,
          {tile.rows, tile.columns, tile.depth},
          fmt::format("{} threads, each on {}x{}x{}", tile.threads(), tile.thread_rows, tile.thread_columns,
                      tile.depth / tile.slices)});
  b.workgroups(product(Workgroup::tiles(*nest.contraction(), tile)), tile.threads(),
               [&](const Dim& group, const Dim& thread) { Workgroup(b, nest, tile, group, thread).run(); });
}

}  // namespace tensorkiln::schedule::gpu
