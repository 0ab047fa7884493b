// The passes, in order.
#pragma once

#include "compiler/compiler.h"
#include "passes/row_groups.h"

namespace tensorkiln::compiler {

/// The kernels that compute the function, in order. Those marked foldable are to be run once.
std::vector<passes::Unit> optimise(const expr::Function& function, const schedule::Target& target,
                                   std::span<const std::string> disabled);

/// `compile`, for any description of a machine.
Compiled compile_for(const expr::Function& function, const schedule::Target& target,
                     const Settings& settings);

/// The best target that this CPU runs.
schedule::Target host_target();
/// The target of that name. Empty means `TENSORKILN_TARGET` if it is set, or else the host's.
schedule::Target choose_target(std::string_view name);

}  // namespace tensorkiln::compiler
