#include "schedule/contraction.h"

#include <fmt/core.h>

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "schedule/estimate.h"

namespace tensorkiln::schedule {
namespace {

/// Steps of the reduction in one pass of the innermost loop.
constexpr std::int64_t unroll = 4;

// On Zen 3, halving or doubling any of these moves ResNet-50, MiniLM and BERT by under 2%.
constexpr std::int64_t longest_piece =
    1024;  ///< Of the depth, when a block of whole rows would not fit in L2.
constexpr std::int64_t panels_for_each_piece = 4;  ///< That use a piece of the rows while it is there.
constexpr std::int64_t fewest_tiles_in_block = 4;

Substitution unflatten(std::span<const Dim> axes, const Dim& index) {
  const std::vector<Dim> indices = unflatten_index(index, extents_of(axes));
  Substitution substitution;
  for (std::size_t i = 0; i < axes.size(); ++i) substitution.emplace_back(axes[i], indices[i]);
  return substitution;
}

/// The contraction as C[m, n] = epilogue(sum over `depth` of A[m, depth] * B[panel, depth, column]).
class Product {
 public:
  Product(Builder& b, const Nest& nest, const Contraction& form, const Panels& panels)
      : b_(b),
        tile_(tallest_register_tile(form, b.target(), panels.width)),
        dtype_(form.reduce.dtype()),
        batch_(form.batch),
        depth_(form.reduce->axes),
        m_(make_variable("m", volume(form.rows))),
        n_(make_variable("n", volume(form.columns))),
        panel_(make_variable("panel", ceildiv(extent_of(n_), panels.width))),
        column_(make_variable("column", panels.width)),
        total_(te::placeholder({1}, dtype_, "total")(0)) {
    Substitution flat = unflatten(form.rows, m_) + unflatten(form.columns, n_);
    for (const Dim& axis : nest.axes) {
      if (extent_of(axis) == 1) flat.emplace_back(axis, 0);
    }
    const auto prepare = [&](const PrimExpr& e) { return b.flatten(te::substitute(e, flat)); };
    Exprs indices = panels.read->args;
    indices[panels.panel_axis] = panel_;
    indices.back() = column_;
    Exprs operands = {
        prepare(form.row_operand),
        prepare(te::replace(form.column_operand, panels.read, te::make_read(panels.read->tensor, indices)))};
    merge_axes(depth_, operands);
    a_ = operands[0];
    panels_ = operands[1];
    element_ = prepare(nest.element);
    epilogue_ = prepare(te::replace(nest.value, form.reduce, total_));
    choose_blocks(form);
  }

  void emit() {
    b_.note(fmt::format("contraction in {}x{} tiles", tile_.rows, tile_.columns()));
    Shape extents = extents_of(batch_);
    std::vector<Dim> sizes(batch_.size(), 1);
    extents.insert(extents.end(), {row_tiles(), extent_of(panel_)});
    sizes.insert(sizes.end(),
                 {b_.at_top() ? even_tile(row_tiles(), tiles_in_block_) : row_tiles(), panels_in_block_});
    for_each_tile(b_, extents, sizes, [&](const std::vector<Span>& block) {
      origin_ = tile_origin(batch_, block);
      emit_block(block[batch_.size()], block.back());
    });
  }

 private:
  Dim row_tiles() const { return ceildiv(extent_of(m_), tile_.rows); }

  /// A chunk multiplies a block of rows, which stays in L2, by a few panels, which stream through.
  void choose_blocks(const Contraction& form) {
    const std::int64_t l2 = b_.target().l2_bytes, bytes = itemsize(dtype_);
    const std::int64_t depth = std::max<std::int64_t>(1, typical(volume(depth_)));
    const std::int64_t rows = std::max<std::int64_t>(1, typical(extent_of(m_)));
    const std::int64_t all_panels = typical(volume(depth_) * extent_of(n_) * bytes);
    streams_ = b_.at_top() && all_panels > l2 / 2;
    depth_step_ = extent_of(depth_[0]);
    if (!streams_) {
      // Every panel stays in cache, so a chunk can finish whole rows, and write them in order.
      tiles_in_block_ = fewest_tiles_in_block;
      panels_in_block_ = b_.at_top() && rows < 8 * tile_.rows ? 1 : extent_of(panel_);
      return;
    }
    // The rows of a sliding window overlap, so they take less room than their length.
    std::int64_t row_length = depth;
    if (const auto plain = as_plain_operand(form.row_operand); plain && depth_.size() > 1) {
      row_length = std::clamp(typical(product(plain->read->tensor.shape())) / rows, std::int64_t{1}, depth);
    }
    if (depth_.size() == 1 && depth_step_.is_constant() && depth > longest_piece &&
        rows * depth * bytes > l2 / 2) {
      depth_step_ = ceildiv(even_tile(depth, longest_piece), unroll) * unroll;
      row_length = depth_step_.value();
      panels_in_block_ = panels_for_each_piece;
    }
    tiles_in_block_ =
        std::max<std::int64_t>(2 * fewest_tiles_in_block, l2 / 2 / (row_length * bytes * tile_.rows));
  }

  void emit_block(const Span& tiles, const Span& panels) {
    const Dim &rows = extent_of(m_), &depth = extent_of(depth_[0]);
    // When the depth is cut up, every tile of the block keeps its partial sums between the pieces.
    const bool in_pieces = depth_step_ != depth;
    const te::Tensor sums = b_.scratch(
        "sums", dtype_, {in_pieces ? panels_in_block_ * tiles_in_block_ : 1, tile_.rows, tile_.columns()});
    b_.loop("piece", in_pieces ? ceildiv(depth, depth_step_) : 1, [&](const Dim& piece) {
      const Dim start = piece * depth_step_;
      const Span span{start, mod(depth, depth_step_) == 0 ? depth_step_ : min(depth_step_, depth - start),
                      depth};
      b_.loop("panel", panels.count, [&](const Dim& p) {
        b_.loop("tile", tiles.count, [&](const Dim& t) {
          // Rows are dealt out evenly, so that no tile is much shorter, and slower, than the rest.
          const Dim index = tiles.start + t, least = floordiv(rows, row_tiles()),
                    longer = mod(rows, row_tiles());
          const Tile tile{b_.let("first", index * least + min(index, longer), rows),
                          b_.let("rows", least + is_less_equal(index + 1, longer), tile_.rows + 1),
                          panels.start + p,
                          t,
                          span,
                          sums,
                          in_pieces ? p * tiles_in_block_ + t : 0};
          multiply_any_height(tile, heights());
          b_.branch(te::le(depth, start + depth_step_), [&] { finish(tile); });
        });
      });
    });
  }

  struct Tile {
    Dim first_row, rows, panel;
    Dim position;  ///< Among the tiles of its block.
    Span depth;    ///< Of the outermost axis of the reduction.
    te::Tensor sums;
    Dim slot;  ///< In `sums`.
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
    heights.push_back(0);
    return heights;
  }

  void multiply_any_height(const Tile& tile, std::span<const std::int64_t> heights) {
    const auto tallest = [&] { multiply(tile, heights[0], heights[1] + 1); };
    if (heights.size() == 2) return tallest();
    b_.branch(te::lt(heights[1], tile.rows), tallest, [&] { multiply_any_height(tile, heights.subspan(1)); });
  }

  /// Adds the tile's piece of the depth to its sums. Rows past the first `certain` may repeat the last real
  /// one.
  void multiply(const Tile& tile, std::int64_t height, std::int64_t certain) {
    Exprs rows;
    for (std::int64_t r = 0; r < height; ++r) {
      const Dim row = tile.first_row + (r < certain ? r : min(r, tile.rows - 1));
      rows.push_back(te::substitute(a_, origin_ + Substitution{{m_, row}}));
    }
    b_.lanes(tile_.lanes, tile_.lanes, [&](const Dim& lane) {
      const Accumulation at{tile, b_.registers("tile", dtype_, height * tile_.vectors, tile_.lanes), lane};
      const auto for_each_sum = [&](FunctionRef<void(const PrimExpr& held, const PrimExpr& kept)> visit) {
        for (std::int64_t i = 0; i < height * tile_.vectors; ++i) {
          visit(at.registers(i * tile_.lanes + lane),
                tile.sums(tile.slot, i / tile_.vectors, i % tile_.vectors * tile_.lanes + lane));
        }
      };
      b_.branch(
          te::lt(0, tile.depth.start),
          [&] { for_each_sum([&](auto& held, auto& kept) { b_.store(held, kept); }); },
          [&] { for_each_sum([&](auto& held, auto&) { b_.store(held, te::make_constant(dtype_, 0)); }); });
      loop_over_depth(at, 0, rows, te::substitute(panels_, origin_ + Substitution{{panel_, tile.panel}}));
      for_each_sum([&](auto& held, auto& kept) { b_.store(kept, held); });
    });
  }

  struct Accumulation {
    const Tile& tile;
    te::Tensor registers;
    Dim lane;
  };

  void loop_over_depth(const Accumulation& at, std::size_t level, Exprs rows, const PrimExpr& panel) {
    const Dim& axis = depth_[level];
    const Span span = level == 0 ? at.tile.depth : Span{0, extent_of(axis), extent_of(axis)};
    if (level + 1 < depth_.size()) {
      return b_.loop("tap", span.count, [&](const Dim& i) {
        const Substitution tap = {{axis, span.start + i}};
        for (PrimExpr& row : rows) row = te::substitute(row, tap);
        loop_over_depth(at, level + 1, rows, te::substitute(panel, tap));
      });
    }
    for (PrimExpr& row : rows) row = without_guard(row, axis);
    const auto steps = [&](const Dim& first, std::int64_t count) {
      for (std::int64_t k = 0; k < count; ++k) step(at, {{axis, first + k}}, rows, panel);
    };
    if (span.count.is_constant() && span.count.value() < 2 * unroll)
      return steps(span.start, span.count.value());
    for_each_step(
        b_, span, unroll,
        [&](const Dim& first) {
          if (streams_) prefetch_next_panel(at.tile, panel, first);
          steps(first, unroll);
        },
        [&](const Span& rest) { b_.loop("k", rest.count, [&](const Dim& k) { steps(rest.start + k, 1); }); });
  }

  /// A guard that holds or fails for a whole run of the innermost axis becomes a choice between two
  /// addresses.
  PrimExpr without_guard(const PrimExpr& row, const Dim& axis) {
    const auto plain = as_plain_operand(row);
    const Dim& extent = extent_of(axis);
    if (!plain || !plain->guard.defined() || te::uses(plain->guard, axis) ||
        stride_along(plain->read, axis) != 1 || !extent.is_constant() || extent.value() > (1 << 16)) {
      return row;
    }
    const te::Tensor window =
        b_.window(te::substitute(plain->read, {{axis, 0}}), plain->guard, extent.value());
    return te::replace(row, plain->guarded, window(axis));
  }

  /// One outer product. The code generator loads each vector and broadcasts each element once.
  void step(const Accumulation& at, const Substitution& k, const Exprs& rows, const PrimExpr& panel) {
    Exprs vectors;
    for (std::int64_t v = 0; v < tile_.vectors; ++v) {
      vectors.push_back(te::substitute(panel, k + Substitution{{column_, v * tile_.lanes + at.lane}}));
    }
    std::int64_t next = 0;
    for (const PrimExpr& row : rows) {
      const PrimExpr element = te::substitute(row, k);
      for (const PrimExpr& vector : vectors) {
        const PrimExpr sum = at.registers(next++ * tile_.lanes + at.lane);
        b_.store(sum, te::fma(element, vector, sum));
      }
    }
  }

  /// Weights come from memory. While the tiles of a block use one panel, they take turns to fetch the next.
  void prefetch_next_panel(const Tile& tile, const PrimExpr& panel, const Dim& k) {
    const PrimExpr read = as_plain_operand(panel)->read;
    const Dim ahead =
        *stride_along(as_plain_operand(panels_)->read, panel_) + mod(tile.position, unroll) * tile_.columns();
    for (std::int64_t column = 0; column < tile_.columns();
         column += cache_line_bytes / itemsize(read.dtype())) {
      b_.prefetch(
          read->tensor(substitute(read.arg(0)->index, {{depth_.back(), k}, {column_, column}}) + ahead));
    }
  }

  void finish(const Tile& tile) {
    const Dim first = tile.panel * tile_.columns();
    const auto store_columns = [&](const Dim& count) {
      b_.loop("row", tile.rows, [&](const Dim& r) {
        for_each_vector(b_, {0, count, extent_of(n_)}, tile_.lanes, [&](const Dim& c, const Dim&) {
          const Substitution point = origin_ + Substitution{{m_, tile.first_row + r}, {n_, first + c}};
          b_.store(te::substitute(element_, point),
                   te::replace(te::substitute(epilogue_, point), total_, tile.sums(tile.slot, r, c)));
        });
      });
    };
    const Dim left = mod(extent_of(n_), tile_.columns());
    if (left == 0) return store_columns(tile_.columns());
    b_.branch(
        te::le(first + tile_.columns(), extent_of(n_)), [&] { store_columns(tile_.columns()); },
        [&] { store_columns(left); });
  }

  Builder& b_;
  RegisterTile tile_;
  DType dtype_;
  std::vector<Dim> batch_, depth_;
  Dim m_, n_, panel_, column_;
  PrimExpr total_;  ///< Stands for the sum in `epilogue_`.
  PrimExpr a_, panels_, element_, epilogue_;

  bool streams_ = false;  ///< Whether the panels are too large to stay in cache.
  Dim tiles_in_block_ = 1, panels_in_block_ = 1, depth_step_;
  Substitution origin_;  ///< The batch indices of the current chunk.
};

}  // namespace

bool fits_register_tile(const Contraction& form, const Panels& panels, const Target& target) {
  const int lanes = target.lanes(form.reduce.dtype());
  return panels.width % lanes == 0 && panels.width / lanes <= 4;
}

void schedule_contraction(Builder& b, const Nest& nest, const Contraction& form, const Panels& panels) {
  Product(b, nest, form, panels).emit();
}

}  // namespace tensorkiln::schedule
