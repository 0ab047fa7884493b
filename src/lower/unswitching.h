// A loop's body whose structure depends on a yes or no that each iteration works out for itself.
#pragma once

#include "lower/control.h"

namespace tensorkiln::graph {

/// Builds one iteration. Where `build` asks such a question, the iteration becomes a branch on it, with a
/// whole iteration for each answer. What the question is computed from therefore runs twice.
Iteration unswitch_iteration(ShapeEnv& shape_env, FunctionRef<Iteration(ShapeEnv& inner)> build);

}  // namespace tensorkiln::graph
