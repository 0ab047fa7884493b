#pragma once

#include "tensorkiln/export.h"

namespace tensorkiln {

/// Sizes the one thread pool, the calling thread included. The default is `TENSORKILN_NUM_THREADS`, or
/// else the number of CPUs that the process may use.
TENSORKILN_API void set_num_threads(int count);
TENSORKILN_API int get_num_threads();

}  // namespace tensorkiln
