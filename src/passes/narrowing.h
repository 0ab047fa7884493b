// Not computing what nothing reads.
#pragma once

#include "ir/module.h"

namespace tensorkiln::passes {

/// Where all the readers of a stage take the same slice of an axis, shrinks the stage to that slice. This
/// goes on backwards: if a classifier looks at one token, most of the last layer is computed for that token
/// alone.
void narrow_stages(Module& module);

}  // namespace tensorkiln::passes
