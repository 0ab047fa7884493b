// What this machine can do at best, measured with loops that do nothing else and owe nothing to the compiler.
#pragma once

#include "tensorkiln/export.h"

namespace tensorkiln {

/// Float32 operations a second, with a multiply-add as two, on the whole pool.
TENSORKILN_API double measure_fma_peak();

/// The same for the best dot instruction on bytes.
TENSORKILN_API double measure_integer_peak();

/// Bytes a second that the whole pool reads, from far more memory than a cache holds.
TENSORKILN_API double measure_read_bandwidth();

}  // namespace tensorkiln
