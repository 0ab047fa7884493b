// A function after fusion, as a Graphviz drawing.
#pragma once

#include "compiler/compiler.h"

namespace tensorkiln::compiler {

/// Runs the passes, and generates no code. There is a box for each step of `explain`, with its number there
/// and the graph nodes that it computes, and an edge for each tensor that is stored. Weights are left out.
std::string draw_kernels(const expr::Function& function, std::string_view name, const Settings& settings);

}  // namespace tensorkiln::compiler
