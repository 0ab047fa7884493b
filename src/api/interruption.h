// Stopping a run that loops for too long.
#pragma once

#include "tensorkiln/export.h"

namespace tensorkiln::api {

/// A loop that runs long calls `poll` about ten times a second, on the thread of its run. It may throw.
TENSORKILN_API void set_loop_poll(void (*poll)());

}  // namespace tensorkiln::api
