// Exact bounds of an index, where interval arithmetic would only give safe ones.
#pragma once

#include <optional>
#include <span>

#include "symbolic/symbolic.h"

namespace tensorkiln::expr {

/// The least or the greatest value of `index` over all the values of its variables, as a formula of sizes.
/// Empty unless it only rises or only falls with each variable.
std::optional<Dim> extreme_of(const Dim& index, bool greatest);

/// The least and greatest value of `index` where no condition is 0, found by trying every value of the
/// variables. `low` exceeds `high` if there is no such place. Empty if there are symbols, or too many values.
std::optional<Interval> values_taken(const Dim& index, std::span<const Dim> conditions);

/// A formula of sizes that no step in computing `x` exceeds in magnitude. Empty if that leaves int64.
std::optional<Dim> magnitude_of(const Dim& x);

}  // namespace tensorkiln::expr
