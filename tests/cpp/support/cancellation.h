#pragma once

#include <chrono>
#include <thread>

#include "base/error.h"
#include "os/cancellation.h"

namespace tensorkiln::support {

/// Does `work` under a hook that throws as soon as it is called. Gives whether that ended it.
inline bool is_cancelled(FunctionRef<void()> work) {
  const CancellationScope scope([] { throw Error(ErrorKind::runtime, "enough"); });
  try {
    work();
  } catch (const Cancelled& cancelled) {
    return cancelled.cause() != nullptr;
  }
  return false;
}

/// Stands for work that is too long to wait for. It does end, so that a test fails rather than hangs.
inline void idle_until(FunctionRef<bool()> is_done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!is_done() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

inline void poll_for_long() {
  idle_until([] { return poll_cancellation(), false; });
}

}  // namespace tensorkiln::support
