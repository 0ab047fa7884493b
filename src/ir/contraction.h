// Contractions: matrix products, batched products, convolutions and einsums, all in one form.
#pragma once

#include <variant>

#include "expr/dot.h"
#include "ir/axes.h"

namespace tensorkiln::ir {

/// Maps an expression to one of equal value, in other tensors or variables.
using Rewrite = FunctionRef<PrimExpr(const PrimExpr&)>;

/// An operand's packed layout. Its columns, in row-major order, are cut into panels, and each tensor that it
/// reads by column is stored as [batch..., panel, k..., column]: the order in which a micro-kernel reads it.
/// For a dot instruction, the terms of a word follow the column. The stages that define those tensors are the
/// way in, and `element` is the way back out.
struct Packing {
  Dim panel, column;
  /// The operand, with these two variables in the place of the contraction's column axes.
  PrimExpr element;
  PrimExpr group_term{};  ///< The same for `Contraction::group_term`.

  std::int64_t width() const { return extent_of(column).value(); }
  /// Those of both formulas.
  Exprs reads() const;
};

struct Operand {
  PrimExpr value;  ///< As it stands in the stage's body.
  std::optional<Packing> packing{};
};

/// C[batch, rows, columns] = epilogue(sum of a[batch, rows, k] * b[batch, k, columns] over k). The term may
/// be another cheap formula of the two operands, and the reducer `min` or `max`, as in a table of distances.
struct Contraction {
  PrimExpr reduce;  ///< The body's one reduction. Its axes are K, and the rest of the body is the epilogue.
  Operand a;        ///< Broadcast, an element at a time.
  Operand b;        ///< Loaded in vectors.
  Axes batch{}, rows{}, columns{};  ///< Each counts as one row-major index. An axis of extent 1 is in none.
  /// If defined, a term counts only where this holds. Elsewhere `a` is zero, but that is not enough, since
  /// `b` may be infinite.
  PrimExpr guard{};
  /// For quantised operands with a scale for each group of terms: the integer sum of one group's products.
  /// `reduce` is then over the groups, and its term is a formula of this.
  PrimExpr group_sum{};
  /// If set, the last axis of K counts through the terms that one dot instruction multiplies. They are
  /// neighbours in memory, in aligned words.
  std::optional<expr::DotType> dot{};

  /// The reduction whose terms join `a` and `b`.
  const PrimExpr& products() const { return group_sum.defined() ? group_sum : reduce; }
  /// All the axes of K.
  Axes depth() const { return group_sum.defined() ? reduce->axes + group_sum->axes : reduce->axes; }
  /// The term of `reduce`, with `group_total()` in the place of `group_sum`.
  PrimExpr group_term() const;
  static PrimExpr group_total();
  /// Whether it is an int32 sum of products of bytes.
  bool multiplies_bytes() const;
  /// The same with other operands, summed over these axes. The groups stay, and so does their term unless
  /// another is given.
  Contraction with_operands(Operand row, Operand column, const Axes& axes, PrimExpr scaled = {}) const;

  /// Whether `b` is known at compile time.
  bool has_weights() const;
  /// What is reduced, with these in the place of the operands.
  PrimExpr term(const PrimExpr& row, const PrimExpr& column) const;
  /// The same where the guard, if there is one, holds.
  PrimExpr unguarded_term(const PrimExpr& row, const PrimExpr& column) const;
  /// One step of the reduction. A product is added with one rounding.
  PrimExpr fold(const PrimExpr& so_far, const PrimExpr& next) const;

  /// Renames one of the stage's axes. One of extent 1 leaves the lists.
  void replace_axis(const Dim& axis, const Dim& replacement);
  /// Follows a rewrite of the stage's body.
  void rewrite(Rewrite rule);
  /// Whether it is the body's one reduction, whose term depends on the indices through the operands alone.
  bool describes(const PrimExpr& body) const;
};

/// The contraction of two given operands, with each axis classed by which of them use it.
Contraction contraction_of(std::span<const Dim> axes, const PrimExpr& reduce, const PrimExpr& a,
                           const PrimExpr& b);

/// Recognises a contraction that is worth a register tile, and chooses which operand is `b`. Otherwise it
/// gives the reason, which is empty if the body is nothing like a matrix product.
std::variant<Contraction, std::string> match_contraction(std::span<const Dim> axes, const PrimExpr& body);

/// Whether storing the operand over these axes would take far more memory than its source, as im2col does.
bool expands(const PrimExpr& operand, std::span<const Dim> axes);

/// An operand that is one read, perhaps converted, and perhaps padded where a guard fails.
struct PlainOperand {
  PrimExpr read;
  PrimExpr guard;    ///< Undefined if there is none.
  PrimExpr guarded;  ///< The node that the casts are around: the read, or the guard's `if_then_else`.

  bool has_nonzero_padding() const;
};
/// The padding may be any value that is the same throughout, such as a zero point.
std::optional<PlainOperand> as_padded_operand(const PrimExpr& operand);
/// The padding must be +0.
std::optional<PlainOperand> as_plain_operand(const PrimExpr& operand);

/// Whether a value is the same at every index, and safe to compute anywhere.
bool is_uniform(const PrimExpr& e);

/// Whether a formula over these axes is a few operations that widen constants, which together take much less
/// memory than its values would: quantised weights, for instance. It is best computed where it is used.
bool is_dequantising(const PrimExpr& formula, std::span<const Dim> axes);

}  // namespace tensorkiln::ir
