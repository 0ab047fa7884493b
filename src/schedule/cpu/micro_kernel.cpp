// The inner loops of a contraction, which keep one tile of sums in registers.
#include <algorithm>

#include "expr/build.h"
#include "ir/estimate.h"
#include "schedule/cpu/product.h"

namespace tensorkiln::schedule {
namespace {

/// A sum of more than twice this many terms is added up in runs, or the terms would be lost against the
/// total.
constexpr std::int64_t terms_in_run = 2048;
/// Two Zen 3 cores read 33 GB/s if each reads one place in memory, and 44 GB/s if each reads four at once.
constexpr std::int64_t most_streams = 4;

/// An element of `a`, and whether its products count.
struct Row {
  PrimExpr element, counts;
  PrimExpr group_term;  ///< If there are groups.
  Dim position = 0;     ///< In its tile.
  Dim shift = 0;        ///< How many elements further on in the panel its columns are.

  Row at(const Substitution& point) const {
    return {expr::substitute(element, point), expr::substitute(counts, point),
            group_term.defined() ? expr::substitute(group_term, point) : group_term, position, shift};
  }
};
using Rows = std::vector<Row>;

/// What a group's integer sum starts from, and the formula of that sum that is added to the tile's.
struct GroupTerm {
  PrimExpr start, scaled;
};

/// The corrections for zero points cost nothing if the sum starts from them.
GroupTerm split_corrections(const PrimExpr& term) {
  const PrimExpr total = Contraction::group_total(), zero = expr::make_constant(DType::int32, 0);
  const auto has_total = [&](const PrimExpr& e) { return !expr::replace(e, total, zero).same_as(e); };
  PrimExpr corrected = total;
  expr::rewrite(term, [&](const PrimExpr& e) {
    const bool corrects = (e.op() == Op::add || e.op() == Op::sub) && e.arg(0).same_as(corrected);
    if (corrects && !has_total(e.arg(1))) corrected = e;
    return e;
  });
  if (has_total(expr::replace(term, corrected, expr::placeholder({1}, DType::int32, "sum")(0))))
    return {zero, term};
  return {expr::replace(corrected, total, zero), expr::replace(term, corrected, total)};
}

class MicroKernel {
 public:
  MicroKernel(Builder& b, const Product& p, const Tile& tile) : b_(b), p_(p), tile_(tile) {}

  /// With any number of rows, most of a kernel's code would be tiles of several heights. Those that lose
  /// little by it may be left to a routine that all such products share.
  void emit() {
    const std::vector<std::int64_t> all = heights();
    if (b_.economy() != Economy::shared_loops || !fits_routine()) return multiply_any_height(all);
    const auto streamed = std::ranges::find_if(
        all, [&](std::int64_t height) { return height == 0 || count_streams(height, p_.depth_step) > 1; });
    const auto shared = [&] {
      if (*streamed == 0) return call_routine();
      b_.branch(
          expr::lt(*streamed, tile_.rows), [&] { call_routine(); },
          [&] { multiply_any_height({streamed, all.end()}); });
    };
    constexpr std::int64_t steps_that_hide_a_call = 128;
    if (provably_le(steps_that_hide_a_call, p_.depth_step)) return shared();
    b_.branch(expr::lt(all[1], tile_.rows), [&] { multiply(all[0], all[1] + 1); }, shared);
  }

 private:
  /// Whether it is a plain matrix product with a symbolic number of rows.
  bool fits_routine() const {
    const auto a = as_plain_operand(p_.a), panel = as_plain_operand(tile_.packed);
    if (extent_of(p_.m).is_constant() || p_.tile.rows <= 2 || p_.depth.size() != 1 || p_.group_axes > 0 ||
        p_.form.guard.defined() || !a || !panel)
      return false;
    return (p_.form.dot || is_product()) && !a->guard.defined() && !panel->guard.defined() &&
           stride_along(a->read, p_.m) && stride_along(a->read, p_.depth[0]) == 1 &&
           stride_along(panel->read, p_.depth[0]) == p_.tile.columns() &&
           stride_along(panel->read, p_.column) == 1;
  }

  bool is_product() const {
    const PrimExpr &term = p_.form.products().arg(0), &a = p_.form.a.value, &b = p_.form.b.value;
    return expr::Reduction(p_.form.reduce).is_fold(Op::add) && a.dtype() == b.dtype() &&
           (term.same_as(a * b) || term.same_as(b * a));
  }

  /// The routine is this same micro-kernel, for a product whose sizes and strides are all arguments.
  void call_routine() {
    const PrimExpr a = as_plain_operand(p_.a).value().read,
                   panel = as_plain_operand(tile_.packed).value().read;
    const Dim rows("rows"), row_stride("row_stride"), start("start"), steps("steps"), depth("depth"),
        block("block"), share("share");
    const std::int64_t width = p_.tile.columns();
    LoopNest routine{.symbols = {rows, row_stride, start, steps, depth, block, share}};
    Builder builder(b_.target(), routine);
    Product q = p_;
    q.m = make_variable("m", rows);
    q.depth = {make_variable("k", depth)};
    q.depth_step = depth;
    q.a = expr::replace(
        p_.a, a,
        builder.argument("a", a.dtype(), {rows * row_stride + depth})(q.m * row_stride + q.depth[0]));
    q.b = expr::replace(
        tile_.packed, panel,
        builder.argument("panel", panel.dtype(), {depth * width})(q.depth[0] * width + q.column));
    const expr::Tensor next = builder.argument("next", panel.dtype(), {depth * width});
    Tile tile{.first_row = 0,
              .rows = rows,
              .packed = q.b,
              .dequantised = q.b,
              .depth = {start, q.form.dot ? steps : min(steps, 2 * terms_in_run), depth},
              .sums = builder.argument("sums", p_.dtype(), {1, p_.tile.rows, width}),
              .slot = 0,
              .with_epilogue = tile_.with_epilogue};
    if (tile_.prefetcher)
      tile.prefetcher = Prefetcher{block * width, next(0), width, share, tile_.prefetcher->fewest_tiles};
    MicroKernel general(builder, q, tile);
    general.multiply_any_height(general.heights());

    const Substitution corner =
        tile_.origin + Substitution{{p_.m, tile_.first_row}, {p_.depth[0], 0}, {p_.column, 0}};
    const PrimExpr first = expr::substitute(panel, corner);
    for_each_run([&](const Span& run) {
      b_.call(routine,
              {expr::substitute(a, corner), first, tile_.prefetcher ? tile_.prefetcher->next : first,
               tile_.sums(tile_.slot, 0, 0)},
              {tile_.rows, stride_along(a, p_.m).value(), run.start, run.count, run.extent, tile_.depth.start,
               tile_.prefetcher ? tile_.prefetcher->stride : 0});
    });
    if (!p_.finishes_in_registers()) return;
    tile_.with_epilogue([&](const TileEpilogue& epilogue) {
      const auto sum = [&](const Dim& row, const Dim& column) { return tile_.sums(tile_.slot, row, column); };
      b_.branch(epilogue.is_whole(), [&] { epilogue.store_whole(sum); });
    });
  }

  /// The tile heights that get code of their own, tallest first, and then one below the shortest tile.
  std::vector<std::int64_t> heights() const {
    if (const Dim& rows = extent_of(p_.m); rows.is_constant()) {
      const std::int64_t least = floordiv(rows, p_.row_tiles()).value();
      if (mod(rows, p_.row_tiles()) == 0) return {least, least - 1};
      return {least + 1, least, least - 1};
    }
    std::vector<std::int64_t> heights;
    for (std::int64_t h = p_.tile.rows; h > 1 || heights.empty(); h = heights.size() < 3 ? h - 1 : h / 2)
      heights.push_back(h);
    // A taller tile reads dequantised panels, which are not there for so few rows.
    if (heights.back() > dequantising_height && !p_.has_plain_panels())
      heights.push_back(dequantising_height);
    if (heights.back() > 1 && (p_.group_axes > 0 || count_streams(1, p_.depth_step) > 1))
      heights.push_back(1);
    heights.push_back(0);
    return heights;
  }

  void multiply_any_height(std::span<const std::int64_t> heights) {
    const auto tallest = [&] { multiply(heights[0], heights[1] + 1); };
    if (heights.size() == 2) return tallest();
    b_.branch(expr::lt(heights[1], tile_.rows), tallest, [&] { multiply_any_height(heights.subspan(1)); });
  }

  /// Rows past the first `certain` may repeat the last real one.
  void multiply(std::int64_t height, std::int64_t certain) {
    Rows rows;
    for (std::int64_t r = 0; r < height; ++r) {
      const Dim row = r < certain ? r : min(r, tile_.rows - 1);
      rows.push_back(Row{p_.a, p_.counts, tile_.group_term}.at(tile_.origin +
                                                               Substitution{{p_.m, tile_.first_row + row}}));
      rows.back().position = row;
    }
    for_each_run([&](const Span& run) { add_run(run, rows); });
  }

  void for_each_run(FunctionRef<void(const Span&)> body) {
    const Span& k_block = tile_.depth;
    if (!is_long(k_block.count, 0)) return body(k_block);
    const Dim step = steps_in_run(0);
    b_.loop("run", max(ceildiv(k_block.count, step), 1), [&](const Dim& run) {
      body({k_block.start + run * step, min(step, k_block.count - run * step), k_block.extent});
    });
  }

  Dim terms_inside(std::size_t level) const { return volume(std::span(p_.depth).subspan(level + 1)); }
  /// Whether so many steps along an axis of the depth may be too many for one run.
  bool is_long(const Dim& steps, std::size_t level) const {
    return !p_.form.dot && range_of(steps * terms_inside(level)).high > 2 * terms_in_run;
  }
  Dim steps_in_run(std::size_t level) const {
    return max(floordiv(terms_in_run, max(terms_inside(level), 1)), 1);
  }

  /// A tile of one or two rows waits for memory. It reads several parts of its panel side by side, each into
  /// registers of its own.
  std::int64_t count_streams(std::int64_t height, const Dim& steps) const {
    const auto rows = as_plain_operand(p_.a);
    if (!p_.blocks.prefetches || !p_.is_alone || !p_.has_plain_panels() || !steps.is_constant() ||
        p_.group_axes > 0 || p_.form.guard.defined() || !rows || rows->guard.defined()) {
      return 1;
    }
    const std::int64_t room = (b_.target().vector_registers - 4) / (height * p_.tile.vectors);
    std::int64_t streams = most_streams;
    while (streams > 1 && (streams > room || height > 2 || steps.value() % streams != 0)) streams /= 2;
    return streams;
  }

  /// Code is what takes time to compile, and a large step has little to gain from being repeated.
  std::int64_t steps_to_unroll(std::int64_t height) const {
    if (p_.group_axes > 0) return unrolled_steps;
    const bool is_rare = !extent_of(p_.m).is_constant() && height + 1 < p_.tile.rows;
    constexpr std::int64_t many_products = 18;
    const bool is_large = p_.form.dot || height * p_.tile.vectors >= many_products;
    return is_rare ? 1 : is_large ? unrolled_steps / 2 : unrolled_steps;
  }

  void add_run(const Span& run, const Rows& rows) {
    const std::int64_t count = std::ssize(rows) * p_.tile.vectors,
                       streams = count_streams(std::ssize(rows), run.count);
    const Dim part = floordiv(run.count, streams);
    Rows streamed = rows;
    for (std::int64_t stream = 1; stream < streams; ++stream) {
      for (const Row& row : rows) {
        streamed.push_back(row.at({{p_.depth[0], p_.depth[0] + stream * part}}));
        streamed.back().shift =
            stream * part * stride_along(as_plain_operand(p_.b).value().read, p_.depth[0]).value();
      }
    }
    b_.lanes(p_.tile.lanes, p_.tile.lanes, [&](const Dim& lane) {
      const expr::Tensor registers =
          b_.registers("tile", p_.form.products().dtype(), streams * count, p_.tile.lanes);
      const auto held = [&](std::int64_t i) { return registers(i * p_.tile.lanes + lane); };
      const auto column = [&](std::int64_t i) { return i % p_.tile.vectors * p_.tile.lanes + lane; };
      const auto reset = [&] {
        for (std::int64_t i = 0; i < streams * count; ++i)
          b_.store(held(i), expr::Reduction(p_.form.products()).identities[0]);
      };
      const auto join_streams = [&] {
        for (std::int64_t i = count; i < streams * count; ++i)
          b_.store(held(i % count), p_.form.fold(held(i % count), held(i)));
      };
      const auto keep = [&](bool adds) {
        for (std::int64_t i = 0; i < count; ++i) {
          const PrimExpr kept = tile_.sums(tile_.slot, i / p_.tile.vectors, column(i));
          b_.store(kept, adds ? p_.form.fold(kept, held(i)) : expr::cast(kept.dtype(), held(i)));
        }
      };
      const auto end_run = [&] {
        join_streams();
        keep(true);
        reset();
      };
      Accumulation at{{run.start, part, run.extent},
                      registers,
                      lane,
                      streams == 1 ? tile_.prefetcher : std::nullopt,
                      streams == 1 ? steps_to_unroll(std::ssize(rows)) : 1,
                      end_run};
      const PrimExpr& panel = std::ssize(rows) > dequantising_height ? tile_.dequantised : tile_.packed;

      reset();
      const bool has_inner_runs = is_long(1, 0);
      if (has_inner_runs || p_.group_axes > 0) b_.branch(expr::eq(run.start, 0), [&] { keep(false); });
      if (p_.group_axes > 0) return add_groups(at, rows, panel);
      loop_over_depth(at, 0, at.run, streamed, panel);
      join_streams();
      if (has_inner_runs) return keep(true);
      if (!p_.finishes_in_registers())
        return b_.branch(expr::lt(0, run.start), [&] { keep(true); }, [&] { keep(false); });
      tile_.with_epilogue([&](const TileEpilogue& epilogue) {
        const auto store = [&] {
          for (std::int64_t i = 0; i < count; ++i)
            epilogue.store_vector(rows[i / p_.tile.vectors].position, column(i), held(i));
        };
        b_.branch(epilogue.is_whole(), store, [&] { keep(false); });
      });
    });
  }

  struct Accumulation {
    Span run;  ///< Of the outermost axis of the reduction.
    expr::Tensor registers;
    Dim lane;
    std::optional<Prefetcher> prefetcher;
    std::int64_t unrolled;
    Builder::Body end_run;  ///< Adds the registers to the tile's sums, and starts them again.
    Exprs group_sums{};     ///< For each register, where its groups' terms are added up.
  };

  /// The float sums are in registers if there is room, and otherwise stay in the tile's memory.
  void add_groups(Accumulation& at, const Rows& rows, const PrimExpr& panel) {
    const std::int64_t count = std::ssize(rows) * p_.tile.vectors;
    Exprs stored;
    for (std::int64_t i = 0; i < count; ++i)
      stored.push_back(
          tile_.sums(tile_.slot, i / p_.tile.vectors, i % p_.tile.vectors * p_.tile.lanes + at.lane));
    at.group_sums = stored;
    if (count > most_group_sums(b_.target())) return loop_over_depth(at, 0, at.run, rows, panel);
    const expr::Tensor registers = b_.registers("scaled", p_.dtype(), count, p_.tile.lanes);
    for (std::int64_t i = 0; i < count; ++i) {
      at.group_sums[i] = registers(i * p_.tile.lanes + at.lane);
      b_.store(at.group_sums[i], stored[i]);
    }
    loop_over_depth(at, 0, at.run, rows, panel);
    for (std::int64_t i = 0; i < count; ++i) b_.store(stored[i], at.group_sums[i]);
  }

  /// The whole of an inner axis of the depth.
  void loop_in_runs(const Accumulation& at, std::size_t level, const Rows& rows, const PrimExpr& panel) {
    const Dim &extent = extent_of(p_.depth[level]), step = steps_in_run(level);
    if (!is_long(extent, level)) return loop_over_depth(at, level, {0, extent, extent}, rows, panel);
    b_.loop("run", ceildiv(extent, step), [&](const Dim& run) {
      loop_over_depth(at, level, {run * step, min(step, extent - run * step), extent}, rows, panel);
      b_.branch(expr::lt(step, extent), at.end_run);
    });
  }

  void loop_over_depth(const Accumulation& at, std::size_t level, const Span& span, Rows rows,
                       const PrimExpr& panel) {
    const Dim& axis = p_.depth[level];
    const bool is_written_out = level > 0 && level <= p_.group_axes && has_few_steps(level);
    if (is_written_out && level == p_.group_axes) return write_out_group(at, rows, panel);
    if (level + 1 < p_.depth.size()) {
      const auto body = [&](const Dim& i) { add_tap(at, level, {{axis, span.start + i}}, rows, panel); };
      if (!is_written_out) return b_.loop("tap", span.count, body);
      for (std::int64_t i = 0; i < span.count.value(); ++i) body(i);
      return;
    }
    PrimExpr all_count = expr::make_constant(DType::bool_, true);
    for (Row& row : rows) {
      row.element = without_guard(row.element, axis);
      all_count = all_count & row.counts;
    }
    if (expr::uses(all_count, axis)) return loop_along(at, span, rows, panel);
    Rows unguarded = rows;
    for (Row& row : unguarded) row.counts = expr::make_constant(DType::bool_, true);
    b_.branch(
        all_count, [&] { loop_along(at, span, unguarded, panel); },
        [&] {
          b_.loop("k", span.count, [&](const Dim& k) { step(at, {{axis, span.start + k}}, rows, panel); });
        });
  }

  /// One step along an outer axis of the depth, which may be a group.
  void add_tap(const Accumulation& at, std::size_t level, const Substitution& tap, Rows rows,
               const PrimExpr& panel) {
    for (Row& row : rows) row = row.at(tap);
    const bool is_group = level + 1 == p_.group_axes;
    if (is_group && std::ssize(rows) <= dequantising_height)
      prefetch_groups(expr::substitute(panel, tap), rows[0].group_term);
    if (is_group) begin_group(at, rows);
    loop_in_runs(at, level + 1, rows, expr::substitute(panel, tap));
    if (is_group) end_group(at, rows);
  }

  /// From this axis of the depth inwards. A loop so short would spend its time on addresses.
  bool has_few_steps(std::size_t level) const {
    const Dim steps = terms_inside(level - 1);
    const auto plain = as_padded_operand(p_.a);
    return steps.is_constant() && steps.value() <= 2 * unrolled_steps && plain && !plain->guard.defined();
  }

  void write_out_group(const Accumulation& at, const Rows& rows, const PrimExpr& panel) {
    const std::span axes = std::span(p_.depth).subspan(p_.group_axes);
    for (std::int64_t k = 0; k < volume(axes).value(); ++k) {
      const Substitution point = assign(axes, unflatten_index(k, extents_of(axes)));
      if (at.prefetcher && k % unrolled_steps == 0) prefetch(at, point, panel);
      step(at, point, rows, panel);
    }
  }

  /// The share of the next panel that goes with one pass of unrolled steps.
  void prefetch(const Accumulation& at, const Substitution& first, const PrimExpr& panel) {
    const Dim& offset = as_plain_operand(panel).value().read.arg(0)->index;
    at.prefetcher.value().fetch(b_, substitute(offset, first + Substitution{{p_.column, 0}}), at.unrolled);
  }

  /// Calls `body` with each register, the element of the tile's sums that it goes to, and its group's term.
  void for_each_group_sum(
      const Accumulation& at, const Rows& rows,
      FunctionRef<void(const PrimExpr& held, const PrimExpr& sum, const GroupTerm&)> body) {
    for (std::int64_t i = 0; i < std::ssize(rows) * p_.tile.vectors; ++i) {
      const std::int64_t r = i / p_.tile.vectors;
      const Dim column = i % p_.tile.vectors * p_.tile.lanes + at.lane;
      body(at.registers(i * p_.tile.lanes + at.lane), at.group_sums[i],
           split_corrections(expr::substitute(rows[r].group_term, {{p_.column, column}})));
    }
  }

  /// A short tile waits for memory, and so asks for the weights and the scales of a later group.
  void prefetch_groups(const PrimExpr& panel, const PrimExpr& term) {
    if (!p_.blocks.prefetches) return;
    const Axes inner =
        Axes(p_.depth.begin() + static_cast<std::ptrdiff_t>(p_.group_axes), p_.depth.end()) + Axes{p_.column};
    constexpr int groups_ahead = 4;  // On Zen 5, 2 gains nothing, and 8 no more.
    for (const PrimExpr& read : Packing{.element = panel, .group_term = term}.reads()) {
      if (!expr::uses(read, p_.column) || !expr::are_plain(read->args)) continue;
      const std::int64_t elements = size_hint(volume(axes_used(read, inner)));
      const Dim first = substitute(read.arg(0)->index, assign(inner, Shape(inner.size(), 0)));
      for (std::int64_t i = 0; i < elements; i += cache_line_bytes / itemsize(read.dtype()))
        b_.prefetch(read->tensor(first + groups_ahead * elements + i));
    }
  }

  void begin_group(const Accumulation& at, const Rows& rows) {
    for_each_group_sum(at, rows, [&](const PrimExpr& held, const PrimExpr&, const GroupTerm& term) {
      b_.store(held, term.start);
    });
  }

  /// Scales a group's integer sums, and adds them to the tile's.
  void end_group(const Accumulation& at, const Rows& rows) {
    for_each_group_sum(at, rows, [&](const PrimExpr& held, const PrimExpr& sum, const GroupTerm& term) {
      const PrimExpr scaled = expr::replace(term.scaled, Contraction::group_total(), held);
      b_.store(sum, scaled.op() == Op::add ? p_.form.fold(p_.form.fold(sum, scaled.arg(0)), scaled.arg(1))
                                           : p_.form.fold(sum, scaled));
    });
  }

  /// The innermost loop.
  void loop_along(const Accumulation& at, const Span& span, const Rows& rows, const PrimExpr& panel) {
    const Dim& axis = p_.depth.back();
    const auto steps = [&](const Dim& first, std::int64_t count) {
      for (std::int64_t k = 0; k < count; ++k) step(at, {{axis, first + k}}, rows, panel);
    };
    if (span.count.is_constant() && span.count.value() < 2 * at.unrolled)
      return steps(span.start, span.count.value());
    for_each_step(
        b_, span, at.unrolled,
        [&](const Dim& first) {
          if (at.prefetcher) prefetch(at, {{axis, first}}, panel);
          steps(first, at.unrolled);
        },
        [&](const Span& rest) { b_.loop("k", rest.count, [&](const Dim& k) { steps(rest.start + k, 1); }); });
  }

  /// A guard that holds or fails for a whole run of the innermost axis becomes a choice between two
  /// addresses.
  PrimExpr without_guard(const PrimExpr& row, const Dim& axis) {
    const auto plain = as_padded_operand(row);
    const Dim& extent = extent_of(axis);
    if (!plain || !plain->guard.defined() || expr::uses(plain->guard, axis) ||
        stride_along(plain->read, axis) != 1 || !extent.is_constant() || extent.value() > (1 << 16)) {
      return row;
    }
    const expr::Tensor window =
        b_.window(expr::substitute(plain->read, {{axis, 0}}), plain->guard, extent.value(),
                  plain->has_nonzero_padding() ? tile_.padding(0) : PrimExpr());
    return expr::replace(row, plain->guarded, window(axis));
  }

  /// One outer product. The code generator loads each vector and broadcasts each element once.
  void step(const Accumulation& at, const Substitution& k, const Rows& rows, const PrimExpr& panel) {
    Exprs vectors;
    std::int64_t next = 0;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      const PrimExpr element = expr::substitute(rows[r].element, k),
                     counts = expr::substitute(rows[r].counts, k);
      const Dim& shift = rows[r].shift;
      if (r == 0 || shift != rows[r - 1].shift) {
        vectors.clear();
        // A panel's rows are consecutive, so a column beyond its width is in a later step.
        for (std::int64_t v = 0; v < p_.tile.vectors; ++v)
          vectors.push_back(
              expr::substitute(panel, k + Substitution{{p_.column, shift + v * p_.tile.lanes + at.lane}}));
      }
      for (const PrimExpr& vector : vectors) {
        const PrimExpr sum = at.registers(next++ * p_.tile.lanes + at.lane);
        const PrimExpr folded = p_.form.dot ? expr::dot(*p_.form.dot, sum, element, vector)
                                            : p_.form.fold(sum, p_.form.unguarded_term(element, vector));
        b_.store(sum, expr::select(counts, folded, sum));
      }
    }
  }

  Builder& b_;
  const Product& p_;
  const Tile& tile_;
};

}  // namespace

void emit_micro_kernel(Builder& b, const Product& p, const Tile& tile) { MicroKernel(b, p, tile).emit(); }

}  // namespace tensorkiln::schedule
