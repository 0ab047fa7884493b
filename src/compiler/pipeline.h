// The passes, in order.
#pragma once

#include "compiler/compiler.h"
#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::compiler {

/// Whether `Settings::disable` takes this name.
bool can_disable(std::string_view name);
/// Whether a pass is not among the `disabled`.
bool is_enabled(std::string_view pass, std::span<const std::string> disabled);

/// Runs the passes, which leave every stage in a kernel.
ir::Module optimise(const expr::Function& function, const Target& target, const Settings& settings);

/// `compile`, for any description of a machine.
Compiled compile_for(const expr::Function& function, const Target& target, const Settings& settings);

/// The CPU that the settings name, with their device.
Target target_for(const Settings& settings);

}  // namespace tensorkiln::compiler
