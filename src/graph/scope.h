// Running the definitions of a graph's operators.
#pragma once

#include <unordered_map>

#include "graph/definition.h"
#include "graph/graph.h"
#include "graph/sizes.h"

namespace tensorkiln::graph {

/// The values of one graph, which sees those of the graphs around it.
class Scope {
 public:
  Scope(const Graph& graph, Scope* outer) : graph_(graph), outer_(outer) {}

  void define(std::string_view name, expr::Tensor tensor) {
    values_.insert_or_assign(name, std::move(tensor));
  }
  /// Undefined if there is no such value.
  expr::Tensor find(std::string_view name);

  /// Runs the operators, and gives the `wanted` values.
  Tensors run(std::span<const Operator* const> operators, std::span<const std::string> wanted, Sizes& sizes);
  /// The outputs of a graph inside this one, with an argument for each of its inputs.
  Tensors run_body(const Graph& body, const Tensors& arguments, Sizes& sizes);

 private:
  void run(const Operator& op, Sizes& sizes);
  void define_outputs(const Operator& op, const Tensors& outputs);

  const Graph& graph_;
  Scope* outer_;
  int nested_runs_ = 0;  ///< In the outermost scope: of the graphs inside the one that it is running.
  std::unordered_map<std::string_view, expr::Tensor> values_;
};

}  // namespace tensorkiln::graph
