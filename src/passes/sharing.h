#pragma once

#include "ir/module.h"

namespace tensorkiln::passes {

/// Keeps one of each set of stages that have the same definition, such as the panels of a weight used twice.
void share_equal_stages(Module& module);

}  // namespace tensorkiln::passes
