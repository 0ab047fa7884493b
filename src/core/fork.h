// Locks that a forked child can still take.
#pragma once

#include <pthread.h>

#include <mutex>

namespace tensorkiln {

/// Has `fork` wait for the mutex, so that no child inherits it locked. Whoever holds it may take no other
/// lock. Call this while the library loads: `fork` then takes it after the locks that are set up on first
/// use.
template <std::mutex& mutex>
bool hold_across_fork() noexcept {
  return pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); }) == 0;
}

}  // namespace tensorkiln
