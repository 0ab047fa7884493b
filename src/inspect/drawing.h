// Graphviz drawings of a graph of operators, and of the kernels that fusion makes of it.
#pragma once

#include <string>

#include "compiler/compiler.h"
#include "lower/inference.h"

namespace tensorkiln::inspect {

/// A node for each input, constant in use, operator and output, and an edge for each use of a value. An edge
/// shows its ports, and the value's type if `types` has it. Names appear only inside quoted labels.
std::string to_dot(const graph::Graph& graph, const graph::ValueDescs& types);

/// Runs the passes, and generates no code. There is a box for each step of `explain`, with its number there
/// and the graph nodes that it computes, and an edge for each tensor that is stored. Weights are left out.
std::string draw_kernels(const expr::Function& function, std::string_view name,
                         const compiler::Settings& settings);

}  // namespace tensorkiln::inspect
