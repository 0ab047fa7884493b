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

    const std::int64_t down = tile_.rows / tile_.thread_rows, across = tile_.columns / tile_.thread_columns;
    slice_ = b_.let("slice", floordiv(thread_, down * across), tile_.slices);
    if (!tile_.has_matrices) {
      std::tie(row_place_, column_place_) = place_in_grid(b_, thread_, down, across);
      return;
    }
    const Dim warp = floordiv(thread_, threads_in_warp);
    row_place_ = b_.let("row", mod(floordiv(warp, warps_across()), warps_down()), warps_down());
    column_place_ = b_.let("column", mod(warp, warps_across()), warps_across());
  }

  // On tensor cores, a thread has two rows and four columns of each of its warp's matrices, and the warps
  // take the matrices in turn.

  std::int64_t warps_down() const { return tile_.rows / (tile_.thread_rows / 2 * matrix_side); }
  std::int64_t warps_across() const { return tile_.columns / (tile_.thread_columns / quad * matrix_side); }
  Dim matrix_row(const Dim& i) const { return (i * warps_down() + row_place_) * matrix_side; }
  Dim matrix_column(const Dim& i) const { return (i * warps_across() + column_place_) * matrix_side; }

  /// Where in the tile the thread's `i`th row is.
  Dim row_position(const Dim& i) const {
    if (!tile_.has_matrices) return rows_.value().position(i);
    return matrix_row(floordiv(i, 2)) + mod(i, 2) * 8 + mod(floordiv(thread_, quad), 8);
  }

  Dim column_position(const Dim& i) const {
    if (!tile_.has_matrices) return columns_.value().position(i);
    return matrix_column(floordiv(i, quad)) + mod(floordiv(i, 2), 2) * 8 + mod(thread_, quad) * 2 + mod(i, 2);
  }

  PrimExpr localised(const PrimExpr& e) const { return b_.flatten(expr::substitute(e, in_batch_)); }

  void for_each_total(Builder::IndexedBody body) {
    b_.unrolled(tile_.thread_rows * tile_.thread_columns, body);
  }

  void multiply() {
    const auto staged = [&](const Operand& x) {
      return localised(tile_.has_matrices ? as_half(x.value) : x.value);
    };
    Exprs row_values = {staged(form_.a)};
    if (form_.guard.defined()) {
      row_values.push_back(localised(form_.guard));
    } else if (!is_plain_product(form_) && mod(volume(form_.reduce->axes), tile_.depth) != 0) {
      row_values.push_back(expr::make_constant(DType::bool_, true));
    }
    const std::int64_t stages = steps_ == 1 ? 1 : 2;
    const Staging staging{tile_.depth, stages, tile_.threads(), thread_, tile_.has_matrices};
    rows_.emplace(b_, Side{form_.rows, row_values, tile_.rows, tile_.thread_rows, row_place_},
                  form_.reduce->axes, staging);
    columns_.emplace(
        b_, Side{form_.columns, {staged(form_.b)}, tile_.columns, tile_.thread_columns, column_place_},
        form_.reduce->axes, staging);

    // Each turn loads one step and multiplies the step before it.
    b_.loop("turn", steps_ + 1, [&](const Dim& turn) {
      b_.branch(expr::lt(turn, steps_), [&] {
        const Dim step = b_.let("step", min(turn, steps_ - 1), steps_);
        rows_.value().fetch(row_tile_, step);
        columns_.value().fetch(column_tile_, step);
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
    if (tile_.has_matrices) {
      b_.unrolled(terms / matrix_side,
                  [&](const Dim& i) { multiply_matrices(stage, slice_ * terms + i * matrix_side); });
    } else {
      for_each_quad(b_, terms, [&](const Dim& first) { multiply_quad(stage, slice_ * terms + first); });
    }
    if (!tile_.has_blocks) return;
    b_.branch(expr::eq(mod(steps_done, terms_in_block / terms), 0), [&] {
      for_each_total([&](const Dim& i) {
        b_.store(blocks_(i), blocks_(i) + totals_(i));
        b_.store(totals_(i), expr::make_constant(totals_.dtype(), -0.0));
      });
    });
  }

  void multiply_matrices(const Dim& stage, const Dim& first) {
    const std::int64_t down = tile_.thread_rows / 2, across = tile_.thread_columns / quad;
    const expr::Tensor left = b_.registers("fragment", DType::uint32, down, quad),
                       right = b_.registers("fragment", DType::uint32, across, quad);
    b_.unrolled(across, [&](const Dim& j) {
      columns_.value().read_matrix(right(j * quad), stage, matrix_column(j), first);
    });
    b_.unrolled(
        down, [&](const Dim& i) { rows_.value().read_matrix(left(i * quad), stage, matrix_row(i), first); });
    const auto kind = as_half(form_.a.value).dtype() == DType::float16 ? WarpMatrix::Kind::multiply_float16
                                                                       : WarpMatrix::Kind::multiply_bfloat16;
    b_.unrolled(down, [&](const Dim& i) {
      b_.unrolled(across, [&](const Dim& j) {
        const Dim upper = 2 * i * tile_.thread_columns + j * quad;
        b_.warp_matrix(
            kind, {totals_(upper), totals_(upper + tile_.thread_columns), left(i * quad), right(j * quad)});
      });
    });
  }

  void multiply_quad(const Dim& stage, const Dim& first) {
    for (auto* side : {&rows_, &columns_}) side->value().read_fragment(stage, first);
    b_.unrolled(quad, [&](const Dim& term) {
      b_.unrolled(tile_.thread_rows, [&](const Dim& row) {
        b_.unrolled(tile_.thread_columns, [&](const Dim& column) { add_term(row, column, term); });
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
          store_lanes(b_, lane, held(slice_, row_position(row), column_position(column)),
                      totals_((pass * own_rows + row) * tile_.thread_columns + column));
        });
      });
      b_.barrier();
      store_outputs(held, row_tile_ * tile_.rows + pass * rows);
    }
  }

  void store_outputs(const expr::Tensor& held, const Dim& first_row) {
    const Dim slice = expr::reduce_axis(tile_.slices), row = make_variable("row", held.shape()[1]),
              column = make_variable("column", tile_.columns);
    const PrimExpr total = expr::with_sources(form_.reduce, {held(slice, row, column)}, {slice});
    store_tile(b_,
               {form_.rows, form_.columns, row, column, localised(nest_.element),
                localised(expr::replace(nest_.body, form_.reduce, total)), first_row, column_tile_},
               tile_.threads(), thread_);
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

void note(Builder& b, const ContractionTile& tile) {
  b.note({Template::contraction,
          {tile.rows, tile.columns, tile.depth},
          fmt::format("{} threads, each on {}x{}x{}{}", tile.threads(), tile.thread_rows, tile.thread_columns,
                      tile.depth / tile.slices, tile.has_matrices ? ", by tensor cores" : "")});
}

}  // namespace

void schedule_contraction(Builder& b, const Nest& nest, const ContractionTile& tile) {
  const auto both = choose_two_tiles(*nest.contraction(), device_of(b));
  const auto [small, large] = both.value_or(std::pair(tile, tile));
  const auto count = [&](const ContractionTile& own) {
    return product(Workgroup::tiles(*nest.contraction(), own));
  };
  // The larger tile is used once it keeps every compute unit busy.
  const Dim is_large = small == large ? 0 : is_less_equal(2 * device_of(b).compute_units, count(large));
  b.workgroups(
      choose(is_large, count(large), count(small)), small.threads(),
      [&](const Dim& group, const Dim& thread) {
        const auto run = [&](const ContractionTile& own) {
          note(b, own);
          Workgroup(b, nest, own, b.let("group", min(group, count(own) - 1), count(own)), thread).run();
        };
        b.branch(expr::lt(0, is_large), [&] { run(large); }, [&] { run(small); });
      });
}

}  // namespace tensorkiln::schedule::gpu
