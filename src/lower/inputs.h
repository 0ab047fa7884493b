// The inputs of a lowered graph, under the caller's constraints on their shapes.
#pragma once

#include <span>

#include "lower/lower.h"
#include "lower/ranges.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

/// Whether the tensor has the shape's rank and its fixed sizes.
bool allows(const Shape& shape, const Tensor& tensor);

/// A placeholder for each of the `used` inputs, with the sizes that `options` or the inputs' ranges fix made
/// constant.
std::vector<expr::Input> make_inputs(const Graph& graph, std::span<const Input* const> used,
                                     const LowerOptions& options);

/// Requires each argument to have its input's dtype, shape and ranges. An undefined one is replaced by the
/// input's default.
Tensors match_inputs(std::span<const Input> inputs, Tensors arguments, ShapeEnv& shape_env);

/// Requires each named size of the inputs to be in its range.
void require_ranges(std::span<const expr::Input> inputs, const Ranges& ranges, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
