// Constant folding: computing, once, the stages that depend on no input.
#pragma once

#include "compiler/assemble.h"

namespace tensorkiln::compiler {

/// Takes the constant block out of the code, as a module of its own. If folding is switched off, its steps
/// go first in the main block instead.
ir::Module take_constant_part(ir::Module& code, const Settings& settings);

/// Compiles that part as a program of its own for this CPU, and runs it. Adds to `values` every constant that
/// `code` reads, in memory that is not the graph's, and fills in what `compiled` says of
/// weights and packing.
void fold_constants(ir::Module part, const ir::Module& code, const Target& target, const Settings& settings,
                    ConstantValues& values, Compiled& compiled);

}  // namespace tensorkiln::compiler
