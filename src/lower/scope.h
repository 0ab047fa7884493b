// Lowering a graph's operators one by one.
#pragma once

#include <unordered_map>

#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/half_precision.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

/// The symbol table of one graph: a tensor expression for each value. A subgraph's scope also sees the
/// enclosing ones.
class Scope {
 public:
  /// Whether each operator rounds its results to a half type, or they stay in float32 until they leave the
  /// graph.
  enum class Halves { rounded, unrounded };

  Scope(const Graph& graph, Halves halves) : graph_(graph), halves_(halves) {}

  void define(std::string_view name, expr::Tensor tensor) {
    values_.insert_or_assign(name, Value{std::move(tensor)});
  }
  /// Undefined if there is no such value.
  expr::Tensor find(std::string_view name) { return value(name).declared; }

  /// Lowers the operators, and returns the `wanted` values.
  Tensors run(std::span<const Operator* const> operators, std::span<const std::string> wanted,
              ShapeEnv& shape_env);
  /// Lowers a subgraph, with an argument for each of its inputs, and returns its outputs.
  Tensors run_body(const Graph& body, const Tensors& arguments, ShapeEnv& shape_env);

 private:
  Scope(const Graph& graph, Scope& outer) : graph_(graph), halves_(outer.halves_), outer_(&outer) {}

  Value value(std::string_view name);
  void run(const Operator& op, ShapeEnv& shape_env);
  void define_outputs(const Operator& op, std::span<const Value> outputs);

  const Graph& graph_;
  Halves halves_;
  Scope* outer_ = nullptr;
  int nested_runs_ = 0;  ///< Kept by the outermost scope: subgraphs lowered for the current node.
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace tensorkiln::graph
