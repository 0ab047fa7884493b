// An ensemble of decision trees in one normal form, and its evaluation.
#pragma once

#include <map>

#include "ops/common.h"

namespace tensorkiln::ops::ml {

/// Every branch is `column <= threshold`, which NaN fails. A column is a feature, its negative, or a test for
/// one value, so that covers each comparison with either rule for missing values.
struct Forest {
  enum class Comparison { le, lt, ge, gt, eq, ne };
  enum class Aggregate { average, sum, min, max };

  struct Column {
    enum Kind : std::int32_t { plain, negated, differs, differs_and_is_known };

    std::int64_t feature;
    Kind kind;
    std::uint64_t value;  ///< The bits of the double that it `differs` from.

    auto operator<=>(const Column&) const = default;
  };

  /// A leaf has no column, and then `left` and `right` are a range of the weights.
  struct Node {
    double threshold;
    std::int32_t column, left, right;

    bool is_leaf() const { return column < 0; }
  };

  struct Weight {
    std::int32_t target;
    double value;
  };

  /// `dtype` is float32 or float64.
  Forest(DType dtype, std::int64_t targets);

  /// The node that goes to `if_true` where the feature compares so with the value, or is NaN if
  /// `nan_is_true`.
  Node branch(std::int64_t feature, Comparison comparison, double value, bool nan_is_true,
              std::int32_t if_true, std::int32_t if_false);
  static Node leaf(std::int64_t first_weight, std::int64_t end_weight);
  void add_weight(std::int64_t target, double value);

  /// For each row of `x` and each target, the aggregate of the weights of the leaves that it reaches, or 0 if
  /// there are none. They are taken in the trees' order.
  expr::Tensor evaluate(Call& call, const expr::Tensor& x, Aggregate aggregate) const;

  DType dtype;
  std::int64_t targets;
  std::map<Column, std::int32_t> columns;  ///< With their numbers.
  std::vector<Node> nodes;                 ///< Trees may share them. A cycle is an error of `evaluate`.
  std::vector<std::int32_t> roots;
  std::vector<Weight> weights;
};

}  // namespace tensorkiln::ops::ml
