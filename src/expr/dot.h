// The dot product of the small integers that two words hold, as a CPU's instructions compute it in each lane.
#pragma once

#include "expr/expr.h"

namespace tensorkiln::expr {

struct DotType {
  /// The elements: both bytes, or int16 and bytes.
  DType a, b;
  /// Whether each neighbouring pair of products is summed with saturation to int16.
  bool saturates = false;

  bool operator==(const DotType&) const = default;
  int terms() const { return 4 / static_cast<int>(itemsize(a)); }
  /// The integer that holds that many elements of `b`. A word of `a` is an int32.
  DType b_word() const { return terms() == 4 ? DType::int32 : DType::int16; }
};

/// `sum` plus the products of the words' elements, modulo 2^32.
PrimExpr dot(const DotType& type, const PrimExpr& sum, const PrimExpr& a, const PrimExpr& b);
DotType dot_type(const PrimExpr& node);
/// A `dot` node in plain arithmetic, which defines it.
PrimExpr expand_dot(const PrimExpr& node);

/// A word with `element` in each of its places.
PrimExpr repeated_in_word(DType word, const PrimExpr& element);

/// For an int32 that is put together from fields of bits: the bits that it may have set, if those fit a byte.
std::optional<int> possible_bits(const PrimExpr& e);

/// A formula of small integers for a whole word of them at once, where `term` counts through the word.
/// `word_of` does the same for a read. Undefined unless the formula only masks, shifts and joins the bits of
/// reads.
PrimExpr in_words(const PrimExpr& e, const Dim& term, FunctionRef<PrimExpr(const PrimExpr& read)> word_of);

}  // namespace tensorkiln::expr
