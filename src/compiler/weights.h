// Reading a model's weights back out of a plan, which holds each once, in its packed form.
#pragma once

#include "compiler/assemble.h"
#include "compiler/compiler.h"

namespace tensorkiln::compiler {

/// The constants of which `values`, the plan's own, hold every element. `folded` made those that are not
/// plain copies, and `code` reads them.
HeldWeights find_held_weights(const ir::Module& folded, const ir::Module& code, const ConstantValues& values);

}  // namespace tensorkiln::compiler
