// The inputs of a lowered graph, and the ranges that the model or the caller sets on their named sizes.
#pragma once

#include <map>
#include <span>
#include <string>

#include "graph/graph.h"
#include "lower/lower.h"
#include "lower/shape_env.h"
#include "symbolic/guard.h"

namespace tensorkiln::graph {

using Ranges = std::map<std::string, Interval>;

/// "3", "1 to 8" or "at least 2".
std::string range_text(Interval range);

/// Narrows `ranges` to those of an input. Throws, changing nothing, if a size would have no value left.
void narrow_ranges(Ranges& ranges, const TensorDesc& input);
/// `ranges`, narrowed by those of every input.
Ranges input_ranges(std::span<const Input> inputs, Ranges ranges = {});

/// Interval analysis of `x`, given the ranges of its symbols. The bounds may be loose where a symbol appears
/// twice.
Interval range_within(const Dim& x, const Ranges& ranges);
/// Throws the error of the first guard that cannot hold within the ranges.
void check_guards(std::span<const Guard> guards, const Ranges& ranges);
/// Sets the ranges of `desc` to the bounds that `ranges` put on its dimensions.
void attach_ranges(TensorDesc& desc, const Ranges& ranges);

/// Whether the tensor has the shape's rank and its fixed sizes.
bool allows(const Shape& shape, const Tensor& tensor);

/// A placeholder for each of the `used` inputs, with the sizes that `options` or the inputs' ranges fix made
/// constant.
std::vector<expr::Input> make_inputs(const Graph& graph, std::span<const Input* const> used,
                                     const LowerOptions& options);

/// Binds arguments to inputs, requiring each to have its input's dtype, shape and ranges. An undefined one
/// takes the input's default value.
Tensors match_inputs(std::span<const Input> inputs, Tensors arguments, ShapeEnv& shape_env);

/// Requires each named size of the inputs to be in its range.
void require_ranges(std::span<const expr::Input> inputs, const Ranges& ranges, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
