// Lowering: from a graph of operators to tensor expressions.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/specialisation.h"

namespace tensorkiln::graph {

struct LowerOptions {
  /// Fixed shapes for inputs, by name. A named size that one of them fixes is fixed in the other inputs too.
  std::map<std::string, std::vector<std::int64_t>> shapes;
  /// The values that named sizes may take. A range becomes a guard, and a single value a constant.
  std::map<std::string, Interval> dims;
  /// The values to compute, by name. Empty means the graph's own outputs.
  std::vector<std::string> outputs;
  /// As `Graph::example_shapes`, which these override.
  std::map<std::string, std::vector<std::int64_t>> example_shapes;
};

/// Runs the definition of each operator that the outputs need. The function's inputs are the graph's, in
/// order; with `options.outputs`, only those that the outputs need. Its constants share the graph's memory.
expr::Function lower(const Graph& graph, const LowerOptions& options = {});
/// The same, specialised on a key. If the key is incomplete, `specialisation.needs` says so, and the function
/// instead computes the key's next values. If a rank is missing, the function has only inputs, with rank 0
/// for that one.
expr::Function lower(const Graph& graph, const LowerOptions& options, Specialisation& specialisation);

/// The names of the outputs that `lower` gives.
std::vector<std::string> output_names(const Graph& graph, const LowerOptions& options);

/// Inlines the graph into a function that is being built, with one argument for each input: see
/// `match_inputs`.
Tensors inline_graph(const Graph& graph, const Tensors& arguments, ShapeEnv& shape_env);

/// Lowers one operator on `inputs`, ignoring the value names in `op`. Returns its first `output_count`
/// outputs, or all of them for 0. An undefined input is an omitted optional one.
Tensors apply_operator(Operator op, const Tensors& inputs, std::size_t output_count, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
