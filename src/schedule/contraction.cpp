#include "schedule/contraction.h"

#include <fmt/core.h>

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "schedule/contraction_blocks.h"
#include "schedule/contraction_decoding.h"
#include "schedule/contraction_lookahead.h"
#include "schedule/contraction_results.h"
#include "schedule/estimate.h"

namespace tensorkiln::schedule {
namespace {

/// Steps of the reduction in one pass of the innermost loop.
constexpr std::int64_t unroll = 4;
/// A sum of more than twice this many terms is added up in runs, or the terms would be lost against the
/// total.
constexpr std::int64_t terms_in_run = 2048;
/// Up to this many terms, a tile would spend much of its time on the way through memory to its consumer.
constexpr std::int64_t longest_short_sum = 256;
/// Two Zen 3 cores read 33 GB/s if each reads one place in memory, and 44 GB/s if each reads four at once.
constexpr std::int64_t most_streams = 4;
/// A tile this short has registers to spare, and is usually alone, so it decodes its columns as it goes.
constexpr std::int64_t decoding_height = 2;

Substitution unflatten(std::span<const Dim> axes, const Dim& index) {
  const std::vector<Dim> indices = unflatten_index(index, extents_of(axes));
  Substitution substitution;
  for (std::size_t i = 0; i < axes.size(); ++i) substitution.emplace_back(axes[i], indices[i]);
  return substitution;
}

/// An element of the row operand, and whether its products count.
struct Row {
  PrimExpr element, counts;
  Dim position = 0;  ///< In its tile.
  Dim shift = 0;     ///< How many elements further on in the panel its columns are.

  Row at(const Substitution& point) const {
    return {expr::substitute(element, point), expr::substitute(counts, point), position, shift};
  }
};
using Rows = std::vector<Row>;

/// The contraction as C[m, n] = epilogue(sum over `depth` of A[m, depth] * B[panel, depth, column]).
class Product {
 public:
  Product(Builder& b, const Nest& nest, const Contraction& form, const Panels& panels)
      : b_(b),
        form_(form),
        reduction_(form.reduce),
        is_alone_(b.at_top()),
        tile_(tallest_register_tile(form, b.target(), panels.width)),
        dtype_(form.reduce.dtype()),
        batch_(form.batch),
        depth_(form.reduce->axes),
        m_(make_variable("m", volume(form.rows))),
        n_(make_variable("n", volume(form.columns))),
        panel_(make_variable("panel", ceildiv(extent_of(n_), panels.width))),
        column_(make_variable("column", panels.width)) {
    Substitution flat = unflatten(form.rows, m_) + unflatten(form.columns, n_);
    for (const Dim& axis : nest.axes) {
      if (extent_of(axis) == 1) flat.emplace_back(axis, 0);
    }
    const auto prepare = [&](const PrimExpr& e) { return b.flatten(expr::substitute(e, flat)); };
    PrimExpr columns = form.column_operand;
    for (const auto& [read, panel_axis] : panels.reads) {
      Exprs indices = read->args;
      indices[panel_axis] = panel_;
      indices.back() = column_;
      columns = expr::replace(columns, read, expr::make_read(read->tensor, indices));
    }
    Exprs operands = {prepare(form.row_operand), prepare(columns)};
    operands.push_back(form.guard.defined() ? prepare(form.guard) : expr::make_constant(DType::bool_, true));
    merge_axes(depth_, operands);
    a_ = {operands[0], operands[2]};
    panels_ = operands[1];
    const PrimExpr total = expr::placeholder({1}, dtype_, "total")(0);
    consumer_ = {m_, n_, prepare(nest.element), prepare(expr::replace(nest.value, form.reduce, total)),
                 total};
    depth_step_ = extent_of(depth_[0]);
    if (is_alone_) {
      cut_into_blocks(form);
    } else {
      const Dim elements = volume(batch_) * volume(depth_) * extent_of(n_);
      blocks_.prefetches = typical(elements) * itemsize(dtype_) > b.target().l2_bytes / 2;
    }
  }

  void emit() {
    b_.note(fmt::format("contraction in {}x{} tiles", tile_.rows, tile_.columns()));
    Shape extents = extents_of(batch_);
    std::vector<Dim> sizes(batch_.size(), 1);
    extents.insert(extents.end(), {row_tiles(), extent_of(panel_)});
    // Inside a row group, the group's own tile is the block, unless it is a whole band.
    constexpr std::int64_t tiles_in_band_block = 8;
    const bool is_band = typical(row_tiles()) > 2 * tiles_in_band_block;
    sizes.push_back(is_alone_ ? even_tile(row_tiles(), blocks_.tiles)
                    : is_band ? tiles_in_band_block
                              : row_tiles());
    sizes.push_back(is_alone_ ? blocks_.panels : extent_of(panel_));
    for_each_tile(b_, extents, sizes, [&](const std::vector<Span>& block) {
      origin_ = tile_origin(batch_, block);
      emit_block(block[batch_.size()], block.back());
    });
  }

 private:
  Dim row_tiles() const { return ceildiv(extent_of(m_), tile_.rows); }

  void cut_into_blocks(const Contraction& form) {
    const Dim terms_in_step = volume(std::span(depth_).subspan(1));
    ProductSizes sizes{.batch = typical(volume(batch_)),
                       .rows = typical(extent_of(m_)),
                       .columns = typical(extent_of(n_)),
                       .depth = typical(volume(depth_)),
                       .depth_unit = !volume(depth_).is_constant() ? 0
                                     : depth_.size() == 1          ? unroll
                                                                   : typical(terms_in_step),
                       .row_footprint = typical(volume(depth_)),
                       .element_bytes = itemsize(dtype_)};
    if (const auto plain = as_plain_operand(form.row_operand); plain && sizes.rows > 0) {
      sizes.row_footprint = std::min(sizes.depth, typical(product(plain->read->tensor.shape())) / sizes.rows);
    }
    blocks_ = choose_blocks(sizes, tile_, b_.target());
    if (sizes.depth_unit > 0 && blocks_.piece < sizes.depth)
      depth_step_ = floordiv(blocks_.piece, terms_in_step);
  }

  void emit_block(const Span& tiles, const Span& panels) {
    const Dim &rows = extent_of(m_), &depth = extent_of(depth_[0]);
    // When the depth is cut up, every tile of the block keeps its partial sums between the pieces.
    const bool in_pieces = depth_step_ != depth;
    const expr::Tensor sums = b_.scratch(
        "sums", dtype_, {in_pieces ? blocks_.panels * blocks_.tiles : 1, tile_.rows, tile_.columns()});
    b_.loop("piece", in_pieces ? ceildiv(depth, depth_step_) : 1, [&](const Dim& piece) {
      const Dim start = piece * depth_step_;
      const Span span{start, mod(depth, depth_step_) == 0 ? depth_step_ : min(depth_step_, depth - start),
                      depth};
      b_.loop("panel", panels.count, [&](const Dim& p) {
        const PrimExpr panel = expr::substitute(panels_, origin_ + Substitution{{panel_, panels.start + p}});
        const PrimExpr decoded = decode(panel, span);
        const std::optional<Lookahead> ahead = look_ahead(tiles, panels, p, span, panel);
        b_.loop("tile", tiles.count, [&](const Dim& t) {
          // Rows are dealt out evenly, so that no tile is much shorter, and slower, than the rest.
          const Dim index = tiles.start + t, least = floordiv(rows, row_tiles()),
                    longer = mod(rows, row_tiles());
          const Dim first = b_.let("first", index * least + min(index, longer), rows),
                    count = b_.let("rows", least + is_less_equal(index + 1, longer), tile_.rows + 1);
          const Tile tile{first,
                          count,
                          panel,
                          decoded,
                          ahead ? std::optional(ahead->for_tile(t)) : std::nullopt,
                          span,
                          sums,
                          in_pieces ? p * blocks_.tiles + t : 0,
                          {b_, consumer_, tile_, origin_, first, count, panels.start + p}};
          const PrimExpr is_last = expr::le(depth, start + depth_step_);
          if (is_alone_) b_.branch(is_last, [&] { tile.results.prefetch(); });
          multiply_any_height(tile, heights());
          b_.branch(is_last, [&] { finish(tile); });
        });
      });
    });
  }

  bool is_plain() const { return as_plain_operand(panels_).has_value(); }

  std::optional<Lookahead> look_ahead(const Span& tiles, const Span& panels, const Dim& p, const Span& piece,
                                      const PrimExpr& panel) {
    if (!blocks_.prefetches || !is_plain()) return std::nullopt;
    const PrimExpr read = as_plain_operand(panels_)->read;
    const Dim panel_stride = *stride_along(read, panel_), depth_stride = *stride_along(read, depth_[0]);
    Substitution start = {{column_, 0}};
    for (const Dim& axis : depth_) start.emplace_back(axis, axis == depth_[0] ? piece.start : 0);
    const Dim current = substitute(as_plain_operand(panel)->read.arg(0)->index, start);
    // After the last panel comes the first one's next piece, and after the last piece the next block.
    const Dim restart =
        choose(is_less_equal(piece.extent, piece.start + depth_step_),
               panel_stride - piece.start * depth_stride, depth_step_ * depth_stride - p * panel_stride);
    const Dim distance = depth_step_ == piece.extent
                             ? panel_stride
                             : choose(is_less_equal(panels.count, p + 1), restart, panel_stride);
    return Lookahead(
        b_, {read->tensor, current, depth_step_ * volume(std::span(depth_).subspan(1)), tile_.columns()},
        distance, tiles.count, extent_of(m_).is_constant() ? typical(tiles.count) : 0);
  }

  /// The panel's element as the taller tiles read it.
  PrimExpr decode(const PrimExpr& panel, const Span& piece) {
    if (is_plain() || provably_le(extent_of(m_), decoding_height)) return panel;
    return decode_piece(b_, {depth_, column_, piece, depth_step_}, tile_, panel,
                        expr::lt(decoding_height, extent_of(m_)));
  }

  struct Tile {
    Dim first_row, rows;
    PrimExpr columns, decoded;  ///< The panel's elements: as they are packed, and for a tall tile.
    std::optional<Lookahead> ahead;
    Span depth;  ///< Of the outermost axis of the reduction.
    expr::Tensor sums;
    Dim slot;  ///< In `sums`.
    TileResults results;
  };

  /// The tile heights that get code of their own, tallest first, and then one below the shortest tile.
  std::vector<std::int64_t> heights() const {
    if (const Dim& rows = extent_of(m_); rows.is_constant()) {
      const std::int64_t least = floordiv(rows, row_tiles()).value();
      if (mod(rows, row_tiles()) == 0) return {least, least - 1};
      return {least + 1, least, least - 1};
    }
    std::vector<std::int64_t> heights;
    for (std::int64_t h = tile_.rows; h > 1 || heights.empty(); h = heights.size() < 3 ? h - 1 : h / 2)
      heights.push_back(h);
    // A taller tile reads decoded columns, which are not there for so few rows.
    if (heights.back() > decoding_height && !is_plain()) heights.push_back(decoding_height);
    if (heights.back() > 1 && count_streams(1, depth_step_) > 1) heights.push_back(1);
    heights.push_back(0);
    return heights;
  }

  void multiply_any_height(const Tile& tile, std::span<const std::int64_t> heights) {
    const auto tallest = [&] { multiply(tile, heights[0], heights[1] + 1); };
    if (heights.size() == 2) return tallest();
    b_.branch(expr::lt(heights[1], tile.rows), tallest,
              [&] { multiply_any_height(tile, heights.subspan(1)); });
  }

  /// Adds the tile's piece of the depth to its sums. Rows past the first `certain` may repeat the last real
  /// one.
  void multiply(const Tile& tile, std::int64_t height, std::int64_t certain) {
    Rows rows;
    for (std::int64_t r = 0; r < height; ++r) {
      const Dim row = r < certain ? r : min(r, tile.rows - 1);
      rows.push_back(a_.at(origin_ + Substitution{{m_, tile.first_row + row}}));
      rows.back().position = row;
    }
    const Span& piece = tile.depth;
    const std::int64_t inner = std::max<std::int64_t>(1, typical(volume(std::span(depth_).subspan(1))));
    const std::int64_t step = std::max<std::int64_t>(1, terms_in_run / inner);
    if (range_of(piece.count).high <= 2 * step) return add_run(tile, piece, rows);
    b_.loop("run", max(ceildiv(piece.count, step), 1), [&](const Dim& run) {
      add_run(tile, {piece.start + run * step, min(step, piece.count - run * step), piece.extent}, rows);
    });
  }

  /// A tile of one or two rows waits for memory. It reads several parts of its panel side by side, each into
  /// registers of its own.
  std::int64_t count_streams(std::int64_t height, const Dim& steps) const {
    const auto rows = as_plain_operand(a_.element);
    if (!blocks_.prefetches || !is_alone_ || !is_plain() || !steps.is_constant() || form_.guard.defined() ||
        !rows || rows->guard.defined()) {
      return 1;
    }
    const std::int64_t room = (b_.target().vector_registers - 4) / (height * tile_.vectors);
    std::int64_t streams = most_streams;
    while (streams > 1 && (streams > room || height > 2 || steps.value() % streams != 0)) streams /= 2;
    return streams;
  }

  void add_run(const Tile& tile, const Span& run, const Rows& rows) {
    const std::int64_t count = std::ssize(rows) * tile_.vectors,
                       streams = count_streams(std::ssize(rows), run.count);
    const Dim part = floordiv(run.count, streams);
    Rows streamed = rows;
    for (std::int64_t stream = 1; stream < streams; ++stream) {
      for (const Row& row : rows) {
        streamed.push_back(row.at({{depth_[0], depth_[0] + stream * part}}));
        streamed.back().shift =
            stream * part * stride_along(as_plain_operand(panels_).value().read, depth_[0]).value();
      }
    }
    b_.lanes(tile_.lanes, tile_.lanes, [&](const Dim& lane) {
      const Accumulation at{{run.start, part, run.extent},
                            b_.registers("tile", dtype_, streams * count, tile_.lanes),
                            lane,
                            streams == 1 ? tile.ahead : std::nullopt,
                            streams == 1 ? unroll : 1};
      const auto held = [&](std::int64_t i) { return at.registers(i * tile_.lanes + lane); };
      for (std::int64_t i = 0; i < streams * count; ++i) b_.store(held(i), reduction_.identities[0]);
      loop_over_depth(at, 0, streamed, std::ssize(rows) > decoding_height ? tile.decoded : tile.columns);
      for (std::int64_t i = count; i < streams * count; ++i)
        b_.store(held(i % count), fold(held(i % count), held(i)));

      const auto column = [&](std::int64_t i) { return i % tile_.vectors * tile_.lanes + lane; };
      const auto keep = [&](bool adds) {
        for (std::int64_t i = 0; i < count; ++i) {
          const PrimExpr kept = tile.sums(tile.slot, i / tile_.vectors, column(i));
          b_.store(kept, adds ? fold(kept, held(i)) : held(i));
        }
      };
      if (!finishes_in_registers())
        return b_.branch(expr::lt(0, run.start), [&] { keep(true); }, [&] { keep(false); });
      const auto store = [&] {
        for (std::int64_t i = 0; i < count; ++i)
          tile.results.store_vector(rows[i / tile_.vectors].position, column(i), held(i));
      };
      b_.branch(tile.results.is_whole(), store, [&] { keep(false); });
    });
  }

  struct Accumulation {
    Span run;  ///< Of the outermost axis of the reduction.
    expr::Tensor registers;
    Dim lane;
    std::optional<Lookahead> ahead;
    std::int64_t unroll;
  };

  void loop_over_depth(const Accumulation& at, std::size_t level, Rows rows, const PrimExpr& panel) {
    const Dim& axis = depth_[level];
    const Span span = level == 0 ? at.run : Span{0, extent_of(axis), extent_of(axis)};
    if (level + 1 < depth_.size()) {
      return b_.loop("tap", span.count, [&](const Dim& i) {
        const Substitution tap = {{axis, span.start + i}};
        for (Row& row : rows) row = row.at(tap);
        loop_over_depth(at, level + 1, rows, expr::substitute(panel, tap));
      });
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

  /// The innermost loop.
  void loop_along(const Accumulation& at, const Span& span, const Rows& rows, const PrimExpr& panel) {
    const Dim& axis = depth_.back();
    const auto steps = [&](const Dim& first, std::int64_t count) {
      for (std::int64_t k = 0; k < count; ++k) step(at, {{axis, first + k}}, rows, panel);
    };
    if (span.count.is_constant() && span.count.value() < 2 * at.unroll)
      return steps(span.start, span.count.value());
    for_each_step(
        b_, span, at.unroll,
        [&](const Dim& first) {
          if (at.ahead) {
            const Dim& offset = as_plain_operand(panel).value().read.arg(0)->index;
            at.ahead->fetch(b_, substitute(offset, {{axis, first}, {column_, 0}}), at.unroll);
          }
          steps(first, at.unroll);
        },
        [&](const Span& rest) { b_.loop("k", rest.count, [&](const Dim& k) { steps(rest.start + k, 1); }); });
  }

  /// A guard that holds or fails for a whole run of the innermost axis becomes a choice between two
  /// addresses.
  PrimExpr without_guard(const PrimExpr& row, const Dim& axis) {
    const auto plain = as_plain_operand(row);
    const Dim& extent = extent_of(axis);
    if (!plain || !plain->guard.defined() || expr::uses(plain->guard, axis) ||
        stride_along(plain->read, axis) != 1 || !extent.is_constant() || extent.value() > (1 << 16)) {
      return row;
    }
    const expr::Tensor window =
        b_.window(expr::substitute(plain->read, {{axis, 0}}), plain->guard, extent.value());
    return expr::replace(row, plain->guarded, window(axis));
  }

  /// One outer product. The code generator loads each vector and broadcasts each element once.
  void step(const Accumulation& at, const Substitution& k, const Rows& rows, const PrimExpr& panel) {
    Exprs vectors;
    std::int64_t next = 0;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      const auto [element, counts, position, shift] = rows[r].at(k);
      if (r == 0 || shift != rows[r - 1].shift) {
        vectors.clear();
        // A panel's rows are consecutive, so a column beyond its width is in a later step.
        for (std::int64_t v = 0; v < tile_.vectors; ++v)
          vectors.push_back(
              expr::substitute(panel, k + Substitution{{column_, shift + v * tile_.lanes + at.lane}}));
      }
      for (const PrimExpr& vector : vectors) {
        const PrimExpr sum = at.registers(next++ * tile_.lanes + at.lane);
        const PrimExpr term = form_.guard.defined() ? element * vector : form_.term(element, vector);
        b_.store(sum, expr::select(counts, fold(sum, term), sum));
      }
    }
  }

  PrimExpr fold(const PrimExpr& so_far, const PrimExpr& next) const {
    if (reduction_.is_fold(Op::add) && next.op() == Op::mul)
      return expr::fma(next.arg(0), next.arg(1), so_far);
    return reduction_.combine({&so_far, 1}, {&next, 1})[0];
  }

  bool finishes_in_registers() const {
    const Dim depth = volume(depth_);
    return depth.is_constant() && depth.value() <= longest_short_sum && depth_step_ == extent_of(depth_[0]) &&
           consumer_.is_small();
  }

  void finish(const Tile& tile) {
    const auto sum = [&](const Dim& row, const Dim& column) { return tile.sums(tile.slot, row, column); };
    b_.branch(
        tile.results.is_whole(),
        [&] {
          if (!finishes_in_registers()) tile.results.store_whole(sum);
        },
        [&] { tile.results.store_partial(sum); });
  }

  Builder& b_;
  const Contraction& form_;
  expr::Reduction reduction_;
  bool is_alone_;  ///< Whether it is a kernel of its own, and not in a row group.
  RegisterTile tile_;
  DType dtype_;
  std::vector<Dim> batch_, depth_;
  Dim m_, n_, panel_, column_;
  Row a_;
  PrimExpr panels_;
  Consumer consumer_;

  Blocks blocks_{};
  Dim depth_step_;       ///< Along the outermost axis of the depth, for each piece.
  Substitution origin_;  ///< The batch indices of the current chunk.
};

}  // namespace

void schedule_contraction(Builder& b, const Nest& nest, const Contraction& form, const Panels& panels) {
  Product(b, nest, form, panels).emit();
}

}  // namespace tensorkiln::schedule
