// Reading a model's weights back out of a plan, which holds each once, in its packed form.
#pragma once

#include "compiler/assemble.h"
#include "compiler/compiler.h"

namespace tensorkiln::compiler {

/// The constants of which `values`, the plan's own, hold every element. `folded` made those that are not
/// plain copies, and `units` read them.
HeldWeights find_held_weights(std::span<const passes::Unit> folded, std::span<const passes::Unit> units,
                              const ConstantValues& values);

}  // namespace tensorkiln::compiler
