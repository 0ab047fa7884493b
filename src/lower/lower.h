// From a graph of operators to tensor expressions.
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
};

/// Runs the definition of each operator that the outputs need. The function's inputs are the graph's, in
/// order; with `options.outputs`, only those that the outputs need. Its constants share the graph's memory.
expr::Function lower(const Graph& graph, const LowerOptions& options = {});
/// The same, unless it meets a question that `late` has no answer to. Then the function computes the answers,
/// or, if it is a rank that is missing, has nothing but inputs, in which that rank is 0.
expr::Function lower(const Graph& graph, const LowerOptions& options, Specialisation& specialisation);

/// The names of the outputs that `lower` gives.
std::vector<std::string> output_names(const Graph& graph, const LowerOptions& options);

/// The graph's outputs as part of a larger function, with one argument for each of its inputs: see
/// `match_inputs`.
Tensors inline_graph(const Graph& graph, const Tensors& arguments, ShapeEnv& shape_env);

/// The first `output_count` outputs of one operator, or for 0 all that its definition gives. Its own ports
/// are ignored. An undefined input is an optional one that is left out.
Tensors apply_operator(Operator op, const Tensors& inputs, std::size_t output_count, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
