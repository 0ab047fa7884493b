#include "ops/ml/forest.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/unaligned.h"
#include "expr/operation.h"
#include "lower/control.h"
#include "ops/views.h"
#include "os/cancellation.h"

namespace tensorkiln::ops::ml {
namespace {

using Node = Forest::Node;
using Aggregate = Forest::Aggregate;

constexpr double nan = std::numeric_limits<double>::quiet_NaN(),
                 infinity = std::numeric_limits<double>::infinity();
/// Rows go through the trees in blocks, in which each column is contiguous.
constexpr std::int64_t rows_in_block = 64;
/// A tree with at most so many leaves has a bit for each.
constexpr std::int64_t most_bits = 64;
/// So that a block's leaves stay in cache, and the table of their weights is in proportion to the model.
constexpr std::int64_t trees_in_group = 512, most_padding = 8;
constexpr std::int64_t most_targets = 1 << 24;

/// The greatest T that is at most `limit`, or if `is_strict` below it. It is NaN if there is none.
template <typename T>
double greatest_below(double limit, bool is_strict) {
  const T near = static_cast<T>(limit);
  if (std::isnan(limit) || near < limit || (near == limit && !is_strict)) return near;
  return near == -infinity ? nan : std::nextafter(near, -std::numeric_limits<T>::infinity());
}

/// The leaves under each node that a root reaches, counted up to one more than `most_bits`.
std::vector<std::int8_t> count_leaves(const Forest& forest) {
  constexpr std::int8_t unseen = 0, open = -1;
  std::vector<std::int8_t> counts(forest.nodes.size(), unseen);
  Pacer pacer;
  for (std::vector<std::int32_t> path = forest.roots; !path.empty(); pacer.step()) {
    const Node& node = forest.nodes[path.back()];
    std::int8_t& count = counts[path.back()];
    if (count == unseen && !node.is_leaf()) {
      count = open;
      for (const std::int32_t child : {node.left, node.right}) {
        if (counts[child] == open) fail(ErrorKind::value, "a tree has a cycle");
        if (counts[child] == unseen) path.push_back(child);
      }
      continue;
    }
    count = static_cast<std::int8_t>(
        node.is_leaf() ? 1 : std::min<std::int64_t>(counts[node.left] + counts[node.right], most_bits + 1));
    path.pop_back();
  }
  return counts;
}

/// [block, column, row]. The last block repeats the last row.
expr::Tensor blocks_of_columns(const Forest& forest, const expr::Tensor& x) {
  const std::int64_t count = std::max<std::int64_t>(std::ssize(forest.columns), 1);
  std::vector<std::int64_t> features(count);
  std::vector<std::int32_t> kinds(count);
  std::vector<double> values(count);
  for (const auto& [column, number] : forest.columns) {
    features[number] = column.feature;
    kinds[number] = column.kind;
    values[number] = std::bit_cast<double>(column.value);
  }
  const expr::Tensor feature = constant_of(features, {count}, "features"),
                     kind = constant_of(kinds, {count}, "kinds"),
                     value = constant_of(values, {count}, "values", forest.dtype);
  const Dim& rows = x.shape()[0];
  const auto element = [&](const Indices& i) {
    using Column = Forest::Column;
    const PrimExpr given = make_read(x, {min(i[0] * rows_in_block + i[2], rows - 1), feature(i[1])}),
                   own = kind(i[1]);
    PrimExpr signed_value = select(eq(own, int{Column::negated}), -given, given);
    if (std::ranges::max(kinds) <= Column::negated) return signed_value;
    const PrimExpr differs = ne(given, value(i[1])) & (eq(own, int{Column::differs}) | ~is_nan(given));
    return select(le(own, int{Column::negated}), signed_value, cast(forest.dtype, differs));
  };
  return expr::compute({ceildiv(rows, rows_in_block), count, min(rows, rows_in_block)}, element, "columns");
}

Op fold_of(Aggregate aggregate) {
  return aggregate == Aggregate::min ? Op::min : aggregate == Aggregate::max ? Op::max : Op::add;
}

double identity_of(Op fold) { return fold == Op::min ? infinity : fold == Op::max ? -infinity : 0; }

/// Small trees, evaluated without a branch or a walk, as in QuickScorer (Lucchese et al., 2015). Each test
/// that fails rules out the leaves to its left, and a row's leaf is the first that is left. Vectors lie along
/// rows.
class BitTrees {
 public:
  BitTrees(const Forest& forest, std::span<const std::int32_t> roots, std::int64_t leaves, Op fold)
      : forest_(forest),
        leaves_(std::max<std::int64_t>(leaves, 2)),
        trees_(std::ssize(roots)),
        fold_(fold),
        columns_(trees_ * (leaves_ - 1)),
        thresholds_(columns_.size()),
        masks_(columns_.size()),
        tests_(trees_) {
    for (std::int64_t tree = 0; tree < trees_; ++tree) add(tree, roots[tree], 0);
    for (const auto& [target, trees] : by_target_) longest_ = std::max(longest_, std::ssize(trees));
  }

  /// Whether most of the table of weights would be padding.
  bool is_sparse() const { return forest_.targets * longest_ > most_padding * (weights_ + trees_); }

  /// [block, target, row].
  expr::Tensor totals(const expr::Tensor& blocks) const {
    std::vector<std::int64_t> trees(forest_.targets * longest_);
    std::vector<double> values(trees.size() * leaves_, identity_of(fold_));
    for (const auto& [target, own] : by_target_) {
      std::int64_t place = target * longest_;
      for (const auto& [tree, row] : own) {
        std::ranges::copy(row, values.begin() + place * leaves_);
        trees[place++] = tree;
      }
    }
    const expr::Tensor exits = leaves_reached(blocks),
                       tree = constant_of(trees, {forest_.targets, longest_}, "trees"),
                       value = constant_of(values, {forest_.targets, longest_, leaves_}, "weights",
                                           forest_.dtype);
    const auto element = [&](const Indices& i) {
      const Dim k = expr::reduce_axis(longest_);
      const PrimExpr leaf = cast(DType::int64, make_read(exits, {i[0], tree(i[1], k), i[2]}));
      return folded(fold_, make_read(value, {i[1], k, leaf}), k,
                    expr::make_constant(forest_.dtype, identity_of(fold_)));
    };
    return expr::compute(with(blocks.shape(), 1, forest_.targets), element, "totals");
  }

 private:
  static PrimExpr folded(Op op, const PrimExpr& source, const Dim& axis, const PrimExpr& identity) {
    return expr::reduce({source}, {axis}, {identity},
                        [&](const Exprs& a, const Exprs& b) { return Exprs{apply(op, {a[0], b[0]})}; })[0];
  }

  /// Numbers the node's leaves from `first`, and gives the number after them.
  int add(std::int64_t tree, std::int32_t index, int first) {
    const Node& node = forest_.nodes[index];
    if (node.is_leaf()) {
      for (std::int32_t k = node.left; k < node.right; ++k, ++weights_) {
        const auto [target, value] = forest_.weights[k];
        double& held = by_target_[target].try_emplace(tree, leaves_, identity_of(fold_)).first->second[first];
        held = fold_ == Op::add   ? held + value
               : fold_ == Op::min ? std::min(held, value)
                                  : std::max(held, value);
      }
      return first + 1;
    }
    const int middle = add(tree, node.left, first);
    const std::int64_t place = tree * (leaves_ - 1) + tests_[tree]++;
    columns_[place] = node.column;
    thresholds_[place] = node.threshold;
    masks_[place] = static_cast<std::int64_t>((std::uint64_t{1} << middle) - (std::uint64_t{1} << first));
    return add(tree, node.right, middle);
  }

  /// [block, tree, row], in int32.
  expr::Tensor leaves_reached(const expr::Tensor& blocks) const {
    const DType word = leaves_ <= 32 ? DType::int32 : DType::int64;
    const std::vector<std::int64_t> shape = {trees_, leaves_ - 1};
    const expr::Tensor column = constant_of(columns_, shape, "columns"),
                       threshold = constant_of(thresholds_, shape, "thresholds", forest_.dtype),
                       mask = constant_of(masks_, shape, "masks", word),
                       tests = constant_of(tests_, {trees_}, "tests");
    // The exponent of a power of two, as a float, is the number of its bit.
    const auto number_of = [](const PrimExpr& bit) {
      return ((bitcast(DType::int32, cast(DType::float32, cast(DType::int32, bit))) >> 23) & 0xFF) - 127;
    };
    const auto element = [&](const Indices& i) {
      const Dim k = expr::reduce_axis(leaves_ - 1);
      const PrimExpr none = expr::make_constant(word, 0);
      const PrimExpr passes =
          le(make_read(blocks, {i[0], cast(DType::int64, column(i[1], k)), i[2]}), threshold(i[1], k));
      const PrimExpr out =
          folded(Op::bit_or,
                 if_then_else(expr::lt(k, tests(i[1])), select(passes, none, mask(i[1], k)), none), k, none);
      const PrimExpr first = ~out & (out + 1);
      return word == DType::int32 ? number_of(first) : maximum(number_of(first), number_of(first >> 32) + 32);
    };
    return expr::compute(with(blocks.shape(), 1, trees_), element, "leaves");
  }

  const Forest& forest_;
  std::int64_t leaves_, trees_, longest_ = 1, weights_ = 0;
  Op fold_;
  // By tree and test.
  std::vector<std::int32_t> columns_;
  std::vector<double> thresholds_;
  std::vector<std::int64_t> masks_;
  std::vector<std::int64_t> tests_;  ///< By tree.
  /// By target, tree and leaf.
  std::map<std::int64_t, std::map<std::int64_t, std::vector<double>>> by_target_;
};

/// Lays trees of any size out for the kernel `walk_trees`, and calls it. [block, target, row].
expr::Tensor walked(const Forest& forest, const expr::Tensor& blocks, Op fold) {
  // A tree at a time, breadth first. Each has a record of its root, even if another has that node.
  std::vector<std::int32_t> order, roots, numbers(forest.nodes.size(), -1);
  for (const std::int32_t root : forest.roots) {
    roots.push_back(static_cast<std::int32_t>(order.size()));
    order.push_back(root);
    for (std::size_t k = roots.back(); k < order.size(); ++k) {
      const Node& node = forest.nodes[order[k]];
      for (const std::int32_t child : {node.left, node.right}) {
        if (node.is_leaf() || numbers[child] >= 0) continue;
        numbers[child] = static_cast<std::int32_t>(order.size());
        order.push_back(child);
      }
    }
    poll_cancellation();
  }
  const std::int64_t count = std::ssize(order), words = itemsize(forest.dtype) / 4 + 3;
  roots.push_back(static_cast<std::int32_t>(count));
  std::vector<std::int32_t> records(count * words), targets;
  std::vector<double> values;
  for (std::int32_t k = 0; k < count; ++k) {
    const Node& node = forest.nodes[order[k]];
    std::int32_t* const record = &records[k * words];
    if (!node.is_leaf()) {
      std::ranges::copy(std::array{node.column, numbers[node.right], numbers[node.left]}, record);
      forest.dtype == DType::float32 ? store_element(record + 3, static_cast<float>(node.threshold))
                                     : store_element(record + 3, node.threshold);
      continue;
    }
    std::ranges::copy(std::array{0, k, k, static_cast<std::int32_t>(values.size())}, record);
    // A leaf has at least one weight, and the sign bit marks its last.
    for (std::int32_t w = node.left; w < node.right || w == node.left; ++w) {
      const auto [target, value] = w < node.right ? forest.weights[w] : Forest::Weight{0, identity_of(fold)};
      targets.push_back(w + 1 < node.right ? target : target | std::numeric_limits<std::int32_t>::min());
      values.push_back(value);
    }
  }
  return expr::host_call({"walk_trees", {{"fold", std::string(op_name(fold))}}},
                         {blocks, constant_of(records, {count, words}, "nodes"),
                          constant_of(roots, {std::ssize(roots)}, "roots"),
                          constant_of(targets, {std::ssize(targets)}, "targets"),
                          constant_of(values, {std::ssize(values)}, "weights", forest.dtype)},
                         {{forest.dtype, with(blocks.shape(), 1, forest.targets)}})[0];
}

/// The trees in groups, or nothing if they are better walked.
std::vector<BitTrees> as_bit_trees(const Forest& forest, Op fold) {
  const std::vector<std::int8_t> leaves = count_leaves(forest);
  std::vector<BitTrees> groups;
  for (std::span<const std::int32_t> rest = forest.roots; !rest.empty();) {
    const std::span group = rest.first(std::min<std::size_t>(rest.size(), trees_in_group));
    std::int64_t most = 0;
    for (const std::int32_t root : group) most = std::max<std::int64_t>(most, leaves[root]);
    if (most > most_bits || groups.emplace_back(forest, group, most, fold).is_sparse()) return {};
    rest = rest.subspan(group.size());
  }
  return groups;
}

}  // namespace

Forest::Forest(DType dtype, std::int64_t targets) : dtype(dtype), targets(targets) {
  if (targets < 1 || targets > most_targets)
    fail(ErrorKind::value, "there are {} targets or classes, expected 1 to {}", targets, most_targets);
}

Node Forest::branch(std::int64_t feature, Comparison comparison, double value, bool nan_is_true,
                    std::int32_t if_true, std::int32_t if_false) {
  using enum Comparison;
  if (feature < 0) fail(ErrorKind::value, "a node has the feature {}", feature);
  const auto test = [&](Column::Kind kind, double compared, double threshold, bool goes_left) {
    const Column column{feature, kind, std::bit_cast<std::uint64_t>(compared)};
    return Node{threshold, columns.try_emplace(column, columns.size()).first->second,
                goes_left ? if_true : if_false, goes_left ? if_false : if_true};
  };
  const auto below = dtype == DType::float32 ? greatest_below<float> : greatest_below<double>;
  if (comparison == eq || comparison == ne) {
    const Column::Kind kind =
        comparison == eq && nan_is_true ? Column::differs_and_is_known : Column::differs;
    return test(kind, below(value, false) == value ? value : nan, 0, comparison == eq);
  }
  if (std::isnan(value) && nan_is_true) return test(Column::plain, 0, infinity, false);
  // NaN goes right, so if it is to count as true, the opposite comparison leads left.
  const bool is_negated = (comparison == ge || comparison == gt) != nan_is_true,
             is_strict = (comparison == lt || comparison == gt) != nan_is_true;
  return test(is_negated ? Column::negated : Column::plain, 0, below(is_negated ? -value : value, is_strict),
              !nan_is_true);
}

Node Forest::leaf(std::int64_t first_weight, std::int64_t end_weight) {
  return {0, -1, static_cast<std::int32_t>(first_weight), static_cast<std::int32_t>(end_weight)};
}

void Forest::add_weight(std::int64_t target, double value) {
  if (target < 0 || target >= targets)
    fail(ErrorKind::value, "a leaf has a weight for target {}, of {}", target, targets);
  weights.push_back({static_cast<std::int32_t>(target), value});
}

expr::Tensor Forest::evaluate(Call& call, const expr::Tensor& x, Aggregate aggregate) const {
  if (roots.empty()) fail(ErrorKind::value, "there are no trees");
  const Op fold = fold_of(aggregate);
  const std::vector<BitTrees> groups = as_bit_trees(*this, fold);
  call.shape_env.require_le(Dim(columns.empty() ? 0 : columns.rbegin()->first.feature) + 1, x.shape()[1],
                            "X has fewer features than the trees use");
  const auto scores = [&](bool walks, graph::ShapeEnv& /*inner*/) {
    const expr::Tensor blocks = blocks_of_columns(*this, x);
    Tensors totals;
    if (walks) totals.push_back(walked(*this, blocks, fold));
    for (const BitTrees& group : std::span(groups).first(walks ? 0 : groups.size()))
      totals.push_back(group.totals(blocks));
    const auto element = [&](const Indices& i) {
      PrimExpr total;
      for (const expr::Tensor& part : totals) {
        const PrimExpr own = part(floordiv(i[0], rows_in_block), i[1], mod(i[0], rows_in_block));
        total = total.defined() ? apply(fold, {total, own}) : own;
      }
      if (fold != Op::add) return select(eq(total, identity_of(fold)), 0, total);
      return aggregate == Aggregate::average ? total / static_cast<double>(roots.size()) : total;
    };
    return Tensors{expr::compute({x.shape()[0], targets}, element, "scores")};
  };
  // So few rows would leave most of each vector idle.
  constexpr std::int64_t most_walked = 4;
  const Dim walks = groups.empty() ? 1 : is_less_equal(x.shape()[0], most_walked);
  return (walks.is_constant() ? scores(walks != 0, call.shape_env)
                              : graph::make_branch(call.shape_env, walks, scores))[0];
}

}  // namespace tensorkiln::ops::ml
