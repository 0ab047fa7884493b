// Limits on named sizes, and what follows from them for formulas of those sizes.
#pragma once

#include <map>
#include <span>
#include <string>

#include "graph/graph.h"
#include "symbolic/guard.h"

namespace tensorkiln::graph {

using Ranges = std::map<std::string, Interval>;

/// "3", "1 to 8" or "at least 2".
std::string range_text(Interval range);

/// Narrows `ranges` to those of an input. Throws, changing nothing, if a size would have no value left.
void narrow_ranges(Ranges& ranges, const TensorDesc& input);
/// The same for every input.
Ranges input_ranges(std::span<const Input> inputs, Ranges ranges = {});

/// Bounds on `x` while its sizes keep to their ranges. They may not be tight where a size appears twice.
Interval range_within(const Dim& x, const Ranges& ranges);
/// Throws the error of the first guard that cannot hold within the ranges.
void check_guards(std::span<const Guard> guards, const Ranges& ranges);
/// Sets the ranges of `desc` to the bounds that `ranges` put on its dimensions.
void attach_ranges(TensorDesc& desc, const Ranges& ranges);

}  // namespace tensorkiln::graph
