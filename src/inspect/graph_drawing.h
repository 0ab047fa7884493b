// A graph as a Graphviz drawing.
#pragma once

#include <string>

#include "lower/inference.h"

namespace tensorkiln::graph {

/// A node for each input, constant in use, operator and output, and an edge for each use of a value. An edge
/// shows its ports, and the value's type if `types` has it. Names appear only inside quoted labels.
std::string to_dot(const Graph& graph, const ValueDescs& types);

}  // namespace tensorkiln::graph
