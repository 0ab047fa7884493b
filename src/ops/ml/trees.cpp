// The tree ensembles' attributes, read into a `Forest`.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "ops/ml/forest.h"
#include "ops/ml/ml.h"
#include "ops/views.h"
#include "os/cancellation.h"
#include "tensor/attribute.h"

namespace tensorkiln::ops::ml {
namespace {

using Aggregate = Forest::Aggregate;
using Comparison = Forest::Comparison;

/// Views of attributes that may have millions of values.
class Lists {
 public:
  explicit Lists(const Call& call) : call_(call) {}

  /// Also from a tensor, which may have the suffix "_as_tensor". With a `count`, it must have that many
  /// values.
  template <typename T>
  std::span<const T> get(const std::string& name, std::optional<std::size_t> count = {}) {
    std::span<const T> values;
    const auto tensor = call_.attributes().find(name + "_as_tensor");
    const auto found = tensor != call_.attributes().end() ? tensor : call_.attributes().find(name);
    if (found != call_.attributes().end()) values = view<T>(found->second, name);
    if (count && values.size() != *count)
      fail(ErrorKind::value, "the attribute '{}' has {} values, expected {}", name, values.size(), *count);
    if (values.size() > most_values)
      fail(ErrorKind::value, "the attribute '{}' has over {} values", name, most_values);
    return values;
  }

  /// The same, but it may be left out.
  template <typename T>
  std::span<const T> optional(const std::string& name, std::size_t count) {
    return get<T>(name).empty() ? std::span<const T>() : get<T>(name, count);
  }

 private:
  /// Nodes are numbered in 32 bits, with room for the few that one of them may become.
  static constexpr std::size_t most_values = 1 << 28;

  template <typename T>
  std::span<const T> view(const Attribute& attribute, const std::string& name) {
    if (const auto* list = attribute.get_if<std::vector<T>>()) return *list;
    if constexpr (std::is_arithmetic_v<T>) {
      if (const auto* tensor = attribute.get_if<Tensor>()) {
        const Tensor& copy = copies_.emplace_back(tensor->to(dtype_of<T>, {.copy = true}));
        return {copy.data<const T>(), static_cast<std::size_t>(copy.numel())};
      }
    }
    if (!attribute_as<std::vector<T>>(attribute, name).empty())
      fail(ErrorKind::type, "the attribute '{}' has the wrong type", name);
    return {};
  }

  const Call& call_;
  std::vector<Tensor> copies_;
};

DType precision_for(const Call& call) {
  return call.input(0).dtype() == DType::float64 ? DType::float64 : DType::float32;
}

/// Finds a node by the numbers of its tree and of itself.
class NodeIndex {
 public:
  NodeIndex(std::span<const std::int64_t> trees, std::span<const std::int64_t> nodes)
      : trees_(trees), nodes_(nodes), sorted_(trees.size()) {
    std::iota(sorted_.begin(), sorted_.end(), 0);
    const auto key_of = [this](std::int32_t k) { return key(k); };
    if (!std::ranges::is_sorted(sorted_, {}, key_of)) std::ranges::sort(sorted_, {}, key_of);
    if (const auto twice = std::ranges::adjacent_find(sorted_, {}, key_of); twice != sorted_.end())
      fail(ErrorKind::value, "tree {} has node {} twice", trees[*twice], nodes[*twice]);
  }

  std::int32_t find(std::int64_t tree, std::int64_t node) {
    // Nodes are mostly listed in order, so the last answer says where to look.
    const std::uint64_t guess =
        last_ + static_cast<std::uint64_t>(node) - (sorted_.empty() ? 0 : nodes_[sorted_[last_]]);
    const Key wanted{tree, node};
    if (guess < sorted_.size() && key(sorted_[guess]) == wanted) return sorted_[last_ = guess];
    const auto found =
        std::ranges::lower_bound(sorted_, wanted, {}, [this](std::int32_t k) { return key(k); });
    if (found == sorted_.end() || key(*found) != wanted)
      fail(ErrorKind::value, "tree {} has no node {}", tree, node);
    return sorted_[last_ = found - sorted_.begin()];
  }

 private:
  using Key = std::pair<std::int64_t, std::int64_t>;
  Key key(std::int32_t k) const { return {trees_[k], nodes_[k]}; }

  std::span<const std::int64_t> trees_, nodes_;
  std::vector<std::int32_t> sorted_;
  std::size_t last_ = 0;
};

Comparison comparison_named(const std::string& mode) {
  constexpr std::array names = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* const found = std::ranges::find(names, mode);
  if (found == names.end()) fail(ErrorKind::value, "a node has the mode '{}'", mode);
  return static_cast<Comparison>(found - names.begin());
}

/// Of the two older operators, whose leaves' attributes start with `prefix`. A tree's first node is its root.
Forest read_listed_nodes(const Call& call, const std::string& prefix, std::int64_t targets) {
  Forest forest(precision_for(call), targets);
  Lists lists(call);
  const auto trees = lists.get<std::int64_t>("nodes_treeids");
  const std::size_t count = trees.size();
  NodeIndex index(trees, lists.get<std::int64_t>("nodes_nodeids", count));

  const auto owners = lists.get<std::int64_t>(prefix + "_treeids"),
             leaves = lists.get<std::int64_t>(prefix + "_nodeids", owners.size()),
             ids = lists.get<std::int64_t>(prefix + "_ids", owners.size());
  const auto weights = lists.get<double>(prefix + "_weights", owners.size());
  std::vector<std::pair<std::int32_t, std::int32_t>> by_node(owners.size());
  for (std::size_t k = 0; k < owners.size(); ++k) by_node[k] = {index.find(owners[k], leaves[k]), k};
  if (!std::ranges::is_sorted(by_node)) std::ranges::sort(by_node);
  for (const auto& [node, k] : by_node) forest.add_weight(ids[k], weights[k]);

  const auto features = lists.get<std::int64_t>("nodes_featureids", count),
             if_true = lists.get<std::int64_t>("nodes_truenodeids", count),
             if_false = lists.get<std::int64_t>("nodes_falsenodeids", count),
             missing = lists.optional<std::int64_t>("nodes_missing_value_tracks_true", count);
  const auto values = lists.get<double>("nodes_values", count);
  const auto modes = lists.get<std::string>("nodes_modes", count);
  forest.nodes.reserve(count);
  Pacer pacer;
  std::set<std::int64_t> begun;
  std::int64_t end = 0;
  for (std::size_t k = 0; k < count; ++k, pacer.step()) {
    const std::int64_t first = end;
    while (end < std::ssize(by_node) && std::cmp_equal(by_node[end].first, k)) ++end;
    if ((k == 0 || trees[k] != trees[k - 1]) && begun.insert(trees[k]).second)
      forest.roots.push_back(static_cast<std::int32_t>(k));
    forest.nodes.push_back(modes[k] == "LEAF" ? Forest::leaf(first, end)
                                              : forest.branch(features[k], comparison_named(modes[k]),
                                                              values[k], !missing.empty() && missing[k] == 1,
                                                              index.find(trees[k], if_true[k]),
                                                              index.find(trees[k], if_false[k])));
  }
  return forest;
}

/// With the first `base.size()` targets raised by those values.
expr::Tensor raised(const expr::Tensor& scores, std::span<const double> base) {
  if (base.empty()) return scores;
  std::vector<double> all(base.begin(), base.end());
  all.resize(scores.shape()[1].value());
  const expr::Tensor values = constant_of(all, {std::ssize(all)}, "base", scores.dtype());
  return expr::compute(scores.shape(), [&](const Indices& i) { return scores(i) + values(i[1]); }, "scores");
}

expr::Tensor regressor(Call& call) {
  const Forest forest = read_listed_nodes(call, "target", call.integer("n_targets"));
  const std::string_view name = call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Aggregate aggregate = name == "SUM"       ? Aggregate::sum
                              : name == "AVERAGE" ? Aggregate::average
                              : name == "MIN"     ? Aggregate::min
                                                  : Aggregate::max;
  Lists lists(call);
  const expr::Tensor scores = raised(forest.evaluate(call, samples(call, forest.dtype), aggregate),
                                     lists.optional<double>("base_values", forest.targets));
  return cast_to(DType::float32, transformed(transform_of(call), scores));
}

Tensors classifier(Call& call) {
  const std::vector<std::int64_t> labels = call.integers("classlabels_int64s");
  Forest forest = read_listed_nodes(call, "class", std::ssize(labels));
  Lists lists(call);
  const auto base = lists.get<double>("base_values");
  if (base.size() > labels.size()) fail(ErrorKind::value, "there are more base_values than classes");
  const auto all_weights = [&](auto test) { return std::ranges::all_of(forest.weights, test); };
  const bool has_one_score =
      labels.size() == 2 && !forest.weights.empty() &&
      all_weights([&](const auto& weight) { return weight.target == forest.weights[0].target; });
  const std::int64_t scored = has_one_score ? forest.weights[0].target : -1;
  if (scored == 0) forest.targets = 1;
  const expr::Tensor scores = raised(forest.evaluate(call, samples(call, forest.dtype), Aggregate::sum),
                                     scored == 1 && base.size() == 1 ? base.first(0) : base);
  const Transform transform = transform_of(call);
  if (!has_one_score)
    return {best_labels(labels, scores), cast_to(DType::float32, transformed(transform, scores))};

  // It is the second class's score, whichever class it is listed for. Weights that are never negative make it
  // a share.
  const bool is_share = all_weights([](const auto& weight) { return weight.value >= 0; });
  const expr::Tensor chosen =
      labels_by(labels, scores, [&](const Dim& row) { return gt(scores(row, scored), is_share ? 0.5 : 0); });
  const expr::Tensor both = scored == 1 ? transformed(transform, scores)
                            : base.size() < 2
                                ? for_two_classes(transform, scores, is_share)
                                : transformed(transform, embed(scores, with(scores.shape(), 1, 2), Shape(2),
                                                               expr::make_constant(scores.dtype(), 0)));
  return {chosen, cast_to(DType::float32, both)};
}

/// Version 5 lists leaves apart from branches, and has tests for membership.
Forest read_ensemble(const Call& call) {
  Forest forest(precision_for(call), call.integer("n_targets"));
  Lists lists(call);
  const auto features = lists.get<std::int64_t>("nodes_featureids"),
             targets = lists.get<std::int64_t>("leaf_targetids");
  const std::size_t count = features.size();
  const auto weights = lists.get<double>("leaf_weights", targets.size()),
             splits = lists.get<double>("nodes_splits", count);
  const auto modes = lists.get<std::int64_t>("nodes_modes", count),
             missing = lists.optional<std::int64_t>("nodes_missing_value_tracks_true", count);
  forest.nodes.resize(count);
  for (std::int64_t k = 0; k < std::ssize(targets); ++k) {
    forest.add_weight(targets[k], weights[k]);
    forest.nodes.push_back(Forest::leaf(k, k + 1));
  }
  const auto number = [&](std::int64_t id, bool is_leaf) {
    if (id < 0 || std::cmp_greater_equal(id, is_leaf ? targets.size() : count))
      fail(ErrorKind::value, "there is no {} {}", is_leaf ? "leaf" : "node", id);
    return static_cast<std::int32_t>(is_leaf ? count + id : id);
  };
  const auto side = [&](const std::string& name) {
    return [&, ids = lists.get<std::int64_t>("nodes_" + name + "nodeids", count),
            leaves = lists.get<std::int64_t>("nodes_" + name + "leafs", count)](std::size_t k) {
      return number(ids[k], leaves[k] != 0);
    };
  };
  const auto if_true = side("true"), if_false = side("false");
  std::span<const double> members = lists.get<double>("membership_values");
  constexpr std::int64_t is_member = 6;
  for (std::size_t k = 0; k < count; ++k) {
    const bool nan_is_true = !missing.empty() && missing[k] != 0;
    if (modes[k] < 0 || modes[k] > is_member) fail(ErrorKind::value, "a node has the mode {}", modes[k]);
    const auto test = [&](Comparison comparison, double value, std::int32_t otherwise) {
      return forest.branch(features[k], comparison, value, nan_is_true, if_true(k), otherwise);
    };
    if (modes[k] != is_member) {
      forest.nodes[k] = test(static_cast<Comparison>(modes[k]), splits[k], if_false(k));
      continue;
    }
    // A set ends with NaN, and becomes a chain of tests for one value.
    const std::size_t size =
        std::ranges::find_if(members, [](double x) { return std::isnan(x); }) - members.begin();
    if (size == members.size()) fail(ErrorKind::value, "membership_values has no set for node {}", k);
    std::int32_t rest = if_false(k);
    for (std::size_t m = 1; m < size; ++m) {
      forest.nodes.push_back(test(Comparison::eq, members[m], rest));
      rest = static_cast<std::int32_t>(forest.nodes.size() - 1);
    }
    forest.nodes[k] = test(Comparison::eq, members[0], rest);
    members = members.subspan(size + 1);
  }
  for (const std::int64_t root : lists.get<std::int64_t>("tree_roots"))
    forest.roots.push_back(number(root, false));
  return forest;
}

expr::Tensor ensemble(Call& call) {
  const Forest forest = read_ensemble(call);
  const std::int64_t aggregate = call.integer("aggregate_function", 1),
                     transform = call.integer("post_transform", 0);
  if (aggregate < 0 || aggregate > static_cast<int>(Aggregate::max))
    fail(ErrorKind::value, "aggregate_function is {}", aggregate);
  if (transform < 0 || transform > static_cast<int>(Transform::probit))
    fail(ErrorKind::value, "post_transform is {}", transform);
  const expr::Tensor scores =
      forest.evaluate(call, samples(call, forest.dtype), static_cast<Aggregate>(aggregate));
  return cast_to(float_input(call, 0).dtype(), transformed(static_cast<Transform>(transform), scores));
}

}  // namespace

void define_trees(Table& table) {
  const std::string shared =
      "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates "
      "nodes_hitrates_as_tensor "
      "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids "
      "nodes_values "
      "nodes_values_as_tensor post_transform";
  table.add(row("TreeEnsembleClassifier", 1, "X -> Y Z",
                shared + " class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
                         "classlabels_int64s"),
            classifier);
  table.add(
      row("TreeEnsembleRegressor", 1, "X -> Y",
          shared + " aggregate_function n_targets target_ids target_nodeids target_treeids target_weights "
                   "target_weights_as_tensor"),
      regressor);
  table.add(
      row("TreeEnsemble", 5, "X -> Y",
          "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
          "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes "
          "nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots"),
      ensemble);
}

}  // namespace tensorkiln::ops::ml
