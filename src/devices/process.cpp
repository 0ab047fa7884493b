#include "devices/process.h"

#include <atomic>
#include <cstdlib>

namespace tensorkiln::drivers {
namespace {

std::atomic<void (*)()> finish_work = nullptr;
std::atomic<bool> has_exited = false;

/// An OpenCL driver may be compiling a queued kernel with LLVM, whose static objects are made too late for a
/// handler of ours to run before their destructors. Those of the exiting thread's own objects do.
struct FinishAtThreadExit {
  ~FinishAtThreadExit() {
    if (const auto finish = finish_work.load()) finish();
  }
};

// The thread that loads the library is, nearly always, the one that calls `exit`.
[[maybe_unused]] const bool is_watching_loader = [] {
  thread_local const FinishAtThreadExit watcher;
  return true;
}();

}  // namespace

void watch_process(void (*finish)()) {
  finish_work = finish;
  // Again for each driver, since handlers run newest first.
  (void)std::atexit([] {
    finish_work.load()();
    has_exited = true;
  });
}

bool Lifetime::may_release() const { return !is_forked() && !has_exited; }

}  // namespace tensorkiln::drivers
