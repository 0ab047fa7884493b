// What the runtime needs to know of a kernel, read from its formulas and not from its schedule.
#pragma once

#include "ir/group.h"

namespace tensorkiln::compiler {

/// Operations on numbers: two for each term of a sum of products, and a math function's usual expansion.
Dim count_flops(const schedule::Group& group);

/// The bytes that must pass through memory: each element that is read or stored, once.
Dim count_bytes(const schedule::Group& group);

}  // namespace tensorkiln::compiler
