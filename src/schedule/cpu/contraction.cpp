#include "schedule/cpu/contraction.h"

#include <fmt/core.h>

#include "expr/build.h"
#include "ir/estimate.h"
#include "schedule/cpu/contraction_decoding.h"
#include "schedule/cpu/contraction_multiply.h"

namespace tensorkiln::schedule {
namespace {

/// Some tiles of rows by some panels, at one value of the batch axes.
class ProductBlock {
 public:
  ProductBlock(Builder& b, const Product& p, const std::vector<Span>& spans)
      : b_(b),
        p_(p),
        origin_(tile_origin(p.form.batch, spans)),
        tiles_(spans[p.form.batch.size()]),
        panels_(spans.back()) {}

  void emit() {
    const Dim &rows = extent_of(p_.m), &depth = extent_of(p_.depth[0]), &step = p_.depth_step;
    // When the depth is cut up, every tile of the block keeps its partial sums between the pieces.
    const bool in_pieces = step != depth;
    const expr::Tensor sums =
        b_.scratch("sums", p_.dtype(),
                   {in_pieces ? p_.blocks.panels * p_.blocks.tiles : 1, p_.tile.rows, p_.tile.columns()});
    b_.loop("piece", in_pieces ? ceildiv(depth, step) : 1, [&](const Dim& piece) {
      const Dim start = piece * step;
      const Span span{start, mod(depth, step) == 0 ? step : min(step, depth - start), depth};
      b_.loop("panel", panels_.count, [&](const Dim& panel) {
        const PrimExpr columns =
            expr::substitute(p_.columns, origin_ + Substitution{{p_.panel, panels_.start + panel}});
        const PrimExpr decoded = decode(columns, span);
        const std::optional<Lookahead> ahead = look_ahead(panel, span, columns);
        b_.loop("tile", tiles_.count, [&](const Dim& t) {
          // Rows are dealt out evenly, so that no tile is much shorter, and slower, than the rest.
          const Dim index = tiles_.start + t, least = floordiv(rows, p_.row_tiles()),
                    longer = mod(rows, p_.row_tiles());
          const Dim first = b_.let("first", index * least + min(index, longer), rows),
                    count = b_.let("rows", least + is_less_equal(index + 1, longer), p_.tile.rows + 1);
          const Tile tile{
              .origin = origin_,
              .first_row = first,
              .rows = count,
              .columns = columns,
              .decoded = decoded,
              .ahead = ahead ? std::optional(ahead->for_tile(t)) : std::nullopt,
              .depth = span,
              .sums = sums,
              .slot = in_pieces ? panel * p_.blocks.tiles + t : 0,
              .results = {b_, p_.consumer, p_.tile, origin_, first, count, panels_.start + panel}};
          const PrimExpr is_last = expr::le(depth, start + step);
          if (p_.is_alone) b_.branch(is_last, [&] { tile.results.prefetch(); });
          multiply_tile(b_, p_, tile);
          b_.branch(is_last, [&] { finish(tile); });
        });
      });
    });
  }

 private:
  /// The panel's element as the taller tiles read it.
  PrimExpr decode(const PrimExpr& columns, const Span& piece) {
    if (p_.has_plain_columns() || provably_le(extent_of(p_.m), decoding_height)) return columns;
    return decode_piece(b_, {p_.depth, p_.column, piece, p_.depth_step}, p_.tile, columns,
                        expr::lt(decoding_height, extent_of(p_.m)));
  }

  std::optional<Lookahead> look_ahead(const Dim& panel, const Span& piece, const PrimExpr& columns) {
    const auto plain = as_plain_operand(p_.columns);
    if (!p_.blocks.prefetches || !plain) return std::nullopt;
    const PrimExpr& read = plain->read;
    const Dim panel_stride = stride_along(read, p_.panel).value(),
              depth_stride = stride_along(read, p_.depth[0]).value();
    Substitution start = {{p_.column, 0}};
    for (const Dim& axis : p_.depth) start.emplace_back(axis, axis == p_.depth[0] ? piece.start : 0);
    const Dim current = substitute(as_plain_operand(columns).value().read.arg(0)->index, start);
    // After the last panel comes the first one's next piece, and after the last piece the next block.
    const Dim& step = p_.depth_step;
    const Dim restart =
        choose(is_less_equal(piece.extent, piece.start + step), panel_stride - piece.start * depth_stride,
               step * depth_stride - panel * panel_stride);
    const Dim distance = step == piece.extent
                             ? panel_stride
                             : choose(is_less_equal(panels_.count, panel + 1), restart, panel_stride);
    return Lookahead(b_, {read->tensor, current, step * p_.terms_in_step(), p_.tile.columns()}, distance,
                     tiles_.count, extent_of(p_.m).is_constant() ? size_hint(tiles_.count) : 0);
  }

  void finish(const Tile& tile) {
    const auto sum = [&](const Dim& row, const Dim& column) { return tile.sums(tile.slot, row, column); };
    b_.branch(
        tile.results.is_whole(),
        [&] {
          if (!p_.finishes_in_registers()) tile.results.store_whole(sum);
        },
        [&] { tile.results.store_partial(sum); });
  }

  Builder& b_;
  const Product& p_;
  Substitution origin_;
  Span tiles_, panels_;
};

Dim tiles_in_block(const Product& p) {
  if (p.is_alone) return even_tile(p.row_tiles(), p.blocks.tiles);
  // Inside a row group, the group's own tile is the block, unless it is a whole band.
  constexpr std::int64_t tiles_in_band_block = 8;
  return size_hint(p.row_tiles()) > 2 * tiles_in_band_block ? tiles_in_band_block : p.row_tiles();
}

}  // namespace

void schedule_contraction(Builder& b, const Nest& nest, const Contraction& form, const Panels& panels) {
  const Product p(b, nest, form, panels);
  b.note(fmt::format("contraction in {}x{} tiles", p.tile.rows, p.tile.columns()));
  Shape extents = extents_of(form.batch), sizes(form.batch.size(), 1);
  extents.insert(extents.end(), {p.row_tiles(), extent_of(p.panel)});
  sizes.insert(sizes.end(), {tiles_in_block(p), p.is_alone ? p.blocks.panels : extent_of(p.panel)});
  for_each_tile(b, extents, sizes, [&](const std::vector<Span>& spans) { ProductBlock(b, p, spans).emit(); });
}

}  // namespace tensorkiln::schedule
