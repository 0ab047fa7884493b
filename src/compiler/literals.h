// Letting kernels that differ only in their numbers share code.
#pragma once

#include "compiler/buffers.h"
#include "passes/row_groups.h"

namespace tensorkiln::compiler {

/// Where many units are alike but for floating-point literals, as layers with scales of their own are, has
/// each read those from a small table, which is added to `constants`. Literals in a reduction stay.
void tabulate_literals(std::span<passes::Unit> units, ConstantValues& constants);

}  // namespace tensorkiln::compiler
