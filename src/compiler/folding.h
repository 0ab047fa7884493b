// Constant folding: computing, once, the stages that depend on no input.
#pragma once

#include "compiler/assemble.h"

namespace tensorkiln::compiler {

/// Takes the constant block out of the code, unless folding is switched off.
Optimised take_constant_part(Optimised& code, const Settings& settings);

/// Compiles that part as a program of its own for this CPU, and runs it. Adds to `values` every constant that
/// `code` reads, in memory that is not the graph's, and fills in what `compiled` says of
/// weights and packing.
void fold_constants(Optimised part, const Optimised& code, const Target& target, const Settings& settings,
                    ConstantValues& values, Compiled& compiled);

}  // namespace tensorkiln::compiler
