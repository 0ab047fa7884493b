#pragma once

#include "ops/table.h"

namespace tensorkiln::ops {

/// The domain "ge", which <tensorkiln/ge.h> builds on.
void define_graph_engine(Table& table);

}  // namespace tensorkiln::ops
