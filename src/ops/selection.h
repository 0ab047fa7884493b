// Sorting, searching, and selections whose size depends on data.
//
// The order is total: the two zeros are equal, and NaN is greater than any number.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// Both are stable.
expr::Tensor sort(const expr::Tensor& x, int axis, bool descending);
expr::Tensor argsort(const expr::Tensor& x, int axis, bool descending);

/// For each value, how many elements of `sorted` are less, or with `right` not greater. Where `sorted` has
/// several rows, each has its own row of values.
expr::Tensor search_sorted(Call& call, const expr::Tensor& sorted, const expr::Tensor& values, bool right);

/// Whether each value is in a list of the same dtype. A NaN never is.
expr::Tensor is_in(const expr::Tensor& values, const expr::Tensor& list);

struct UniqueOptions {
  bool sorted = true;  ///< Otherwise in the order that they first occur.
  bool nans_differ = false;
};

/// The distinct slices along `axis`, where each first occurs, which one each slice is, and how often each
/// occurs.
Tensors unique(Call& call, const expr::Tensor& x, int axis, const UniqueOptions& options);

/// The distinct values and their counts, for a real vector, with every NaN distinct. It is quicker, since it
/// sorts no indices.
Tensors unique_counts(Call& call, const expr::Tensor& x);

/// Each slice along `axis`, as often as its element of `counts`, an int64 vector, says.
expr::Tensor repeat(Call& call, const expr::Tensor& x, int axis, const expr::Tensor& counts);

}  // namespace tensorkiln::ops
