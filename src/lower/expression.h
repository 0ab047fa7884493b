// Operators that are defined by a function of tensor expressions.
#pragma once

#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

/// The function's outputs as part of a larger one: copies, with one argument in place of each input. An
/// undefined argument stands for the input's default. The function's guards are required of `sizes`, which
/// also reads its symbols anew. A tensor keeps its origin if it has one.
///
/// A dimension of an input may be any formula whose sizes the other dimensions give, or a linear one of a
/// single size that they do not.
Tensors inline_function(const expr::Function& function, const Tensors& arguments, ShapeEnv& sizes);

/// The definition that inlines `function`, with its inputs and outputs as ports.
std::shared_ptr<const Definition> define_expression(expr::Function function, std::string type = "Expression",
                                                    std::string domain = "tensorkiln");

/// A graph with the function's ports, which must have distinct names, and one operator. Large constants
/// become constants of the graph, and further inputs of that operator.
Graph graph_of(expr::Function function);

/// The names, with a suffix such as "_1" on each that repeats an earlier one.
std::vector<std::string> distinct_names(std::vector<std::string> names);

}  // namespace tensorkiln::graph
