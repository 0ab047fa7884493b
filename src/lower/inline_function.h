// Copying a function's tensors into another function.
#pragma once

#include "graph/definition.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

/// The function's outputs as part of a larger one: copies, with one argument in place of each input. An
/// undefined argument stands for the input's default. The function's guards are required of `sizes`, which
/// also reads its symbols anew. A tensor keeps its origin if it has one.
///
/// A dimension of an input may be any formula whose sizes the other dimensions give, or a linear one of a
/// single size that they do not.
Tensors inline_function(const expr::Function& function, const Tensors& arguments, ShapeEnv& sizes);

}  // namespace tensorkiln::graph
