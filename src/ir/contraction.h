// Recognising matrix products by their form: matmul, batched matmul, convolution and einsum alike.
#pragma once

#include "expr/expr.h"
#include "target/target.h"

namespace tensorkiln::schedule {

/// A value whose one reduction is `sum(row_operand * column_operand)`, or has that shape with another cheap
/// formula of the two or another reducer: a table of distances, say.
struct Contraction {
  expr::PrimExpr reduce;
  expr::PrimExpr row_operand;     ///< Broadcast, an element at a time.
  expr::PrimExpr column_operand;  ///< Loaded in vectors.
  // The output's axes in their order, by which operands use them. Those of extent 1 are in none.
  std::vector<Dim> batch, rows, columns;
  /// If defined, a product counts only where this holds. Elsewhere the row operand is zero, but that is not
  /// enough, since the other may be infinite.
  expr::PrimExpr guard{};

  /// What is reduced, with these in the place of the operands.
  expr::PrimExpr term(const expr::PrimExpr& row, const expr::PrimExpr& column) const;
  /// The same where the guard, if there is one, holds.
  expr::PrimExpr unguarded_term(const expr::PrimExpr& row, const expr::PrimExpr& column) const;
  /// One step of the reduction. A product is added with one rounding.
  expr::PrimExpr fold(const expr::PrimExpr& so_far, const expr::PrimExpr& next) const;
};

/// The contraction in `value`, if it is one whose columns are worth packing or are packed already.
std::optional<Contraction> match_contraction(std::span<const Dim> axes, const expr::PrimExpr& value);

/// The product in `sum(a * b)`, with or without a guard around it. Undefined for anything else.
expr::PrimExpr summed_product(const expr::PrimExpr& e);

/// Whether storing the operand over these axes would take far more room than it has now, as a sliding window
/// would.
bool expands(const expr::PrimExpr& operand, std::span<const Dim> axes);

/// An operand that is one read, perhaps converted, and perhaps zero where a guard fails.
struct PlainOperand {
  expr::PrimExpr read;
  expr::PrimExpr guard;    ///< Undefined if there is none.
  expr::PrimExpr guarded;  ///< The node that the casts are around: the read, or the guard's `if_then_else`.
};
std::optional<PlainOperand> as_plain_operand(const expr::PrimExpr& operand);

/// Whether a formula over these axes is a few operations that widen constants, which together take much less
/// room than its values would: quantised weights, for instance. It is best computed where it is used.
bool is_decoding(const expr::PrimExpr& formula, std::span<const Dim> axes);

/// Whether the operand depends on the columns only through plain reads, all of which it always makes.
bool reads_columns_plainly(const Contraction& form);

/// In a packed operand, each read that uses the columns is at [..., n / width, k..., n % width], where n is
/// the row-major index over the columns, and k the axes of the reduction that it uses. A panel of `width`
/// columns is then contiguous in the order that the register tile needs it.
struct Panels {
  struct Read {
    expr::PrimExpr read;
    std::size_t panel_axis;
  };
  std::vector<Read> reads;
  std::int64_t width = 0;
};
std::optional<Panels> as_panels(const Contraction& form);
/// Whether a register tile on this target can be as wide as the panels.
bool fits_register_tile(const Contraction& form, const Panels& panels, const Target& target);

/// The block of the output that is held in registers.
struct RegisterTile {
  std::int64_t rows, vectors;
  int lanes;

  std::int64_t columns() const { return vectors * lanes; }
};
/// The fastest tile for the contraction's sizes on the target; or the tallest with the given number of
/// columns.
RegisterTile choose_register_tile(const Contraction& form, const Target& target);
RegisterTile tallest_register_tile(const Contraction& form, const Target& target, std::int64_t columns);

}  // namespace tensorkiln::schedule
