// Threads for work that the caller does not wait for.
#pragma once

#include <functional>

namespace tensorkiln {

/// Runs `task`, which must not throw, on a background thread. Tasks start in order, as many at once as the
/// pool has threads. A forked child starts with none.
void run_in_background(std::function<void()> task);

/// Waits for the tasks that have been given so far, as the process does before it exits. Later ones are not
/// waited for, since they may never stop coming.
void finish_background_tasks();

}  // namespace tensorkiln
