// Examining and rewriting a Dim term by term and factor by factor.
#pragma once

#include "symbolic/symbolic.h"

namespace tensorkiln {

/// Whether `holds` is true of an atom that `for_each_atom` would visit.
bool any_atom(const Dim& x, FunctionRef<bool(const Atom&)> holds);

/// Whether the constant term and every coefficient are less than `limit` in magnitude.
bool has_coefficients_below(const Dim& x, std::int64_t limit);

/// Rebuilds `x` with each factor of its terms replaced. It is for `replace` to look inside an operation.
Dim map_factors(const Dim& x, FunctionRef<Dim(const AtomPtr&)> replace);

/// `x` with each `b*(a // b) + a % b` in it put back together as `a`.
Dim rejoin(const Dim& x);

}  // namespace tensorkiln
