// Threads for work that the caller does not wait for.
#pragma once

#include <functional>

namespace tensorkiln {

/// Runs `task`, which must not throw, on a background thread. Tasks start in order, as many at once as the
/// pool has threads. The process finishes them before it exits; a forked child starts with none.
void run_in_background(std::function<void()> task);

}  // namespace tensorkiln
