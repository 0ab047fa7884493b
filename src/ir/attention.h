// Attention: a softmax of products, and its product with values, as one reduction over the keys.
#pragma once

#include "ir/axes.h"

namespace tensorkiln::ir {

/// An online softmax. For some logits x and values v: the largest x, the sum of exp(x - largest), and the sum
/// of exp(x - largest) * v. Two such tuples combine into one, so the keys can be taken in any blocks.
struct SoftmaxSums {
  PrimExpr largest, total, mixed;

  /// The reduction of this tuple over the axes. That of a single key is {x, 1, v}.
  SoftmaxSums over(const Axes& axes) const;
  /// What is subtracted from the logits: the largest, unless all are -inf.
  static PrimExpr shift(const PrimExpr& largest);
};

/// out[batch, rows, columns] = epilogue(the `SoftmaxSums` of logit(score[batch, rows, j]) and of
/// value[batch, j, columns] over the keys j), where the score is a sum of query * key.
struct Attention {
  SoftmaxSums sums;  ///< As they stand in the body, which need not have all three.
  PrimExpr logit;    ///< A formula of `score`, with any scale, bias and mask.
  PrimExpr score;    ///< Its axes are the depth.
  PrimExpr query, key, value;
  Dim length;  ///< Only so many of the keys exist. It may depend on the batch.
  /// Keys and values are the same for all rows, so heads that share them count as rows. The sums do not
  /// depend on `repeats`.
  Axes batch{}, rows{}, columns{}, repeats{};

  /// For a body whose only reductions are such sums, in float32.
  static std::optional<Attention> match(std::span<const Dim> axes, const PrimExpr& body);

  const Axes& keys() const { return sums.mixed->axes; }
  /// The body, with these in the place of the sums.
  PrimExpr epilogue(const PrimExpr& body, const SoftmaxSums& others) const;
  /// The rows that count queries, and not heads: one of unknown size, or else the longest. It may be null.
  const Dim* queries() const;
  /// If there may be so few rows that vectors are best laid along the depth, as in decoding a token: the
  /// condition under which there are. Otherwise 0.
  Dim has_few_rows() const;
  /// As if no key were masked.
  Dim flops() const;
};

}  // namespace tensorkiln::ir
