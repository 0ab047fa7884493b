#include "schedule/cpu/contraction_decoding.h"

#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {
namespace {

/// The codes that share a byte are an axis this short, which is written out so that the byte is loaded once.
constexpr std::int64_t longest_unrolled_axis = 4;

void decode_from(Builder& b, const PanelPiece& piece, const RegisterTile& tile, std::size_t level,
                 const PrimExpr& element, const PrimExpr& value) {
  if (level == piece.depth.size()) {
    return b.lanes(tile.lanes, tile.lanes, [&](const Dim& lane) {
      for (std::int64_t v = 0; v < tile.vectors; ++v) {
        const Substitution column = {{piece.column, v * tile.lanes + lane}};
        b.store(expr::substitute(element, column), expr::substitute(value, column));
      }
    });
  }
  const auto at = [&](const Dim& k) {
    const Substitution step = {{piece.depth[level], level == 0 ? piece.span.start + k : k}};
    decode_from(b, piece, tile, level + 1, expr::substitute(element, step), expr::substitute(value, step));
  };
  const Dim count = level == 0 ? piece.span.count : extent_of(piece.depth[level]);
  if (level + 1 < piece.depth.size() || !count.is_constant() || count.value() > longest_unrolled_axis)
    return b.loop("k", count, at);
  for (std::int64_t k = 0; k < count.value(); ++k) at(k);
}

}  // namespace

PrimExpr decode_piece(Builder& b, const PanelPiece& piece, const RegisterTile& tile, const PrimExpr& formula,
                      const PrimExpr& is_needed) {
  Shape shape = extents_of(piece.depth);
  shape[0] = piece.longest;
  shape.push_back(tile.columns());
  std::vector<Dim> at = piece.depth;
  at[0] = at[0] - piece.span.start;
  at.push_back(piece.column);
  const PrimExpr element = b.flatten(b.scratch("decoded", formula.dtype(), shape)(at));
  b.branch(is_needed, [&] { decode_from(b, piece, tile, 0, element, formula); });
  return element;
}

}  // namespace tensorkiln::schedule
