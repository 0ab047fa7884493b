// Slicing and concatenating tensors along their first axis, for sequences and scan outputs.
#pragma once

#include "expr/operation.h"

namespace tensorkiln::graph {

expr::Tensor zeros_of(const expr::TensorType& type);
/// A tensor whose only row is `x`.
expr::Tensor as_row(const expr::Tensor& x);

/// `count` rows of a tensor, from `first`.
struct Rows {
  expr::Tensor source;
  Dim first, count;

  Rows(const expr::Tensor& whole) : Rows(whole, 0, whole.shape()[0]) {}
  Rows(expr::Tensor source, Dim first, Dim count)
      : source(std::move(source)), first(std::move(first)), count(std::move(count)) {}
};

/// `pieces` must not be empty.
expr::Tensor concatenated(std::vector<Rows> pieces);
/// The rows of one tensor, and then of the other.
expr::Tensor join_rows(const expr::Tensor& first, const expr::Tensor& second);
/// `x` with `count` rows from `first` replaced by those of `rows`, which may be undefined.
expr::Tensor spliced(const expr::Tensor& x, const Dim& first, const Dim& count, const expr::Tensor& rows);

}  // namespace tensorkiln::graph
