// Building branches and loops, whose values may change size, and may be sequences and optionals.
#pragma once

#include "graph/definition.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

// A body is built by a callback, with sizes of its own. It may be called several times, and may read any
// value made before.

/// The outputs of `body(true, ...)` where the condition is not 0, and otherwise of `body(false, ...)`. A body
/// that is not valid is an error only for a run that takes it.
Tensors make_branch(ShapeEnv& shape_env, const Dim& condition,
                    FunctionRef<Tensors(bool holds, ShapeEnv& inner)> body);

struct Iteration {
  Tensors states;    ///< The next ones.
  Tensors slices{};  ///< To be stacked along a new first axis.
  Dim continues = 1;
};

/// The last states and then the stacked slices, after at most `limit` iterations. None runs if `starts` is 0.
Tensors make_loop(ShapeEnv& shape_env, const Dim& limit, const Dim& starts, const Tensors& initial,
                  FunctionRef<Iteration(const Dim& counter, const Tensors& states, ShapeEnv& inner)> body);

}  // namespace tensorkiln::graph
