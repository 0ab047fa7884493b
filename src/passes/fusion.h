// Fusion: substituting a stage's definition for the reads of it.
#pragma once

#include <unordered_set>

#include "ir/module.h"

namespace tensorkiln::passes {

/// Inlines every view (a reshape, transpose, slice or broadcast) into its readers, and any other stage into
/// its one reader if no element is then computed twice. A stage ends up with at most one reduction, so a
/// matrix product takes its bias, activation and residual with it. Each stage that is left says why.
void fuse(Module& module);

/// After packing: inlines pointwise stages into the packing stages that alone read them.
void fuse_into_packing(Module& module);

/// Inlines just these views, which a later pass has made.
void fuse_views(Module& module, const std::unordered_set<const expr::TensorNode*>& views);

}  // namespace tensorkiln::passes
