// The inside of a Graph: its nodes, and what has been inferred about them.
#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/function_ref.h"
#include "lower/inference.h"
#include "os/fork.h"
#include "tensorkiln/graph.h"

namespace tensorkiln::detail {

struct GraphNode {
  graph::Operator op;
  bool removed = false;
};

class GraphState {
 public:
  /// Exclusive access. Taking it again on the same thread is an Error.
  class Lock {
   public:
    explicit Lock(const std::shared_ptr<GraphState>& state);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { state_.in_use_ = false; }

    GraphState* operator->() const { return &state_; }
    GraphState& operator*() const { return state_; }

   private:
    GraphState& state_;
    std::scoped_lock<ForkAwareMutex> lock_;
  };

  using Definitions = std::set<std::shared_ptr<const graph::Definition>>;

  /// Throws for a cycle, or a value that is defined twice. `own` are not looked up in the registry.
  GraphState(graph::Graph graph, Definitions own);

  /// The graph without its operators, which are in `nodes`.
  graph::Graph base;
  std::vector<std::shared_ptr<GraphNode>> nodes;
  /// For each value, the node that gives it; null for an input or a constant.
  std::unordered_map<std::string, const GraphNode*> producers;
  std::multiset<std::string> node_names;
  /// The definitions that were loaded from a .kiln file, which the registry does not override.
  const Definitions own_definitions;

  /// The whole graph, sharing its tensors.
  graph::Graph snapshot();
  /// The registry's current definition. `refresh_definitions` will notice if it is replaced.
  std::shared_ptr<const graph::Definition> definition_of(const std::string& domain, const std::string& type,
                                                         int version);
  /// Rebinds the operators whose definitions the registry has replaced.
  void refresh_definitions();

  /// Inference, brought up to date for every node.
  graph::Inference& inference();
  /// Infers a node and its ancestors. Returns its failure, or null.
  const graph::Inference::Failure* infer(const GraphNode& node);
  void input_was_added();
  /// Call it after any edit but an addition.
  void forget_inference();

  void require_value(const std::string& name) const;
  /// The value's producer and all the ancestors of that.
  std::unordered_set<const GraphNode*> sources_of(const std::string& value) const;

 private:
  const GraphNode* producer_of(std::string_view value) const;
  /// The node, after all that it is computed from. The walk stops short of those that it `skips`.
  std::vector<const GraphNode*> with_sources(const GraphNode& node,
                                             FunctionRef<bool(const GraphNode*)> skips) const;
  bool bind(graph::Operator& op);

  /// Recursive, so that a custom operator that reaches back into its graph gets an error and does not hang.
  ForkAwareMutex mutex_;
  bool in_use_ = false;
  std::map<std::tuple<std::string, std::string, int>, std::shared_ptr<const graph::Definition>> watched_;
  std::optional<graph::Inference> inference_;
  std::size_t inferred_ = 0;  ///< The nodes before this one, at least, are in `inference_`.
};

struct GraphAccess {
  /// Shares the graph's tensors, which nothing may write afterwards.
  static Graph adopt(graph::Graph graph, GraphState::Definitions own = {});
  TENSORKILN_API static std::shared_ptr<const graph::Graph> snapshot(const Graph& graph);
  /// Empty if inference does not reach the value.
  TENSORKILN_API static std::optional<TensorDesc> try_desc(const Graph& graph, const std::string& value);

  static Operator handle(std::shared_ptr<GraphState> graph, std::shared_ptr<GraphNode> node) {
    return {std::move(graph), std::move(node)};
  }
  static const std::shared_ptr<GraphState>& state_of(const Graph& graph) { return graph.state_; }
  static const std::shared_ptr<GraphState>& graph_of(const Operator& op) { return op.graph_; }
  static const GraphNode* node_of(const Operator& op) { return op.node_.get(); }
};

/// The operator of a node that has not been removed.
const graph::Operator& live_operator(const GraphNode& node);
/// Drops the omitted optional inputs at the end of the list.
void drop_trailing_gaps(std::vector<TensorDesc>& inputs);

PortKind kind_of(const graph::Port& port);

/// A copy that no caller can write, of a tensor or of an attribute that is one.
Tensor frozen_copy(const Tensor& tensor);
Attribute frozen_copy(const Attribute& attribute);
Tensor read_only_view(const Tensor& tensor);
/// Throws if the operator has an attribute that its definition does not take.
void check_attributes(const graph::Operator& op);

}  // namespace tensorkiln::detail
