// Row groups: a softmax, attention or a chain of convolutions as one kernel.
#pragma once

#include "schedule/builder.h"

namespace tensorkiln::schedule {

/// For each tile of rows, runs every stage's own template on those rows. All but the last stage store their
/// results in scratch.
void schedule_rows(Builder& b, const Group& group, const Storage& arguments);

}  // namespace tensorkiln::schedule
