// Constant folding: computing, once, the stages that depend on no input.
#pragma once

#include "compiler/assemble.h"

namespace tensorkiln::compiler {

/// Takes the constant block out of the code, compiles it as a program of their own for this CPU, and runs
/// it. Returns every constant that the remaining units read, each in memory of its own, and says in `held`
/// which of the originals those still hold.
ConstantValues fold_constants(Optimised& code, const schedule::Target& target, const Settings& settings,
                              HeldWeights& held);

}  // namespace tensorkiln::compiler
