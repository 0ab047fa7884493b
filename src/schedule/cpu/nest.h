// From one stage to the CPU's template for it.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule {

/// The stage in terms of the kernel's arguments. Its element is undefined unless it is one of them.
Nest nest_of(const Stage& stage, const Storage& arguments);

/// Implements the nest with the template that its form calls for.
void schedule_nest(Builder& b, const Nest& nest);

}  // namespace tensorkiln::schedule
