// Convolutions with fewer multiplications.
#pragma once

#include "passes/module.h"
#include "schedule/target.h"

namespace tensorkiln::passes {

/// After packing: where it saves enough, replaces a float32 contraction that slides three constant taps along
/// one or two axes with three stages. They transform tiles of the input, multiply those by transformed
/// weights, and transform back.
///
/// The transforms mix a tile's elements, so a result that is not finite is computed again from the
/// definition. NaNs and infinities then come out exactly where they would have.
void use_winograd(Module& module, const schedule::Target& target);

}  // namespace tensorkiln::passes
