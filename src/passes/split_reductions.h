#pragma once

#include "ir/module.h"
#include "target/device_info.h"

namespace tensorkiln::passes {

/// Where a reduction has too few outputs to fill the device, cuts its terms into parts. A new stage reduces
/// each part, and the old one folds those totals in order, so no result depends on which workgroup finishes
/// first. Run it after packing, which fixes the order of the terms.
void split_reductions(Module& module, const DeviceInfo& device);

}  // namespace tensorkiln::passes
