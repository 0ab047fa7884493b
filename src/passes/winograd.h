// Convolutions with fewer multiplications.
#pragma once

#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::passes {

/// After packing: where it saves enough, replaces a float32 contraction that slides three constant taps along
/// one or two axes with three stages. They transform tiles of the input, multiply those by transformed
/// weights, and transform back.
///
/// The transforms mix a tile's elements, so rounding errors are in proportion to the largest of them. A
/// fourth stage measures each tile, and results that are too small beside that are computed again from the
/// definition. A large value, a NaN or an infinity then reaches only the results that depend on it.
void use_winograd(Module& module, const Target& target);

}  // namespace tensorkiln::passes
