#include "os/exit.h"

#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "os/fork.h"
#include "os/task_queue.h"

namespace tensorkiln {
namespace {

using Statics = CompilerCall::Statics;
using Clock = std::chrono::steady_clock;

/// Far longer than an exit takes, unless it waits for a thread that is being held back.
constexpr auto longest_hold = std::chrono::seconds(5);

constinit std::atomic<int> calls = 0;
constinit std::atomic<unsigned> finished_calls = 0;
/// No call starts before this, but on the thread that exits.
constinit std::atomic<Clock::time_point> held_until{};
/// Whether the compilers' static objects may be gone.
constinit std::atomic<bool> is_too_late = false;
constinit thread_local bool is_exiting = false;
/// Of this thread's call, if it is in one.
constinit thread_local std::optional<Statics> own_call;

bool holds_exit() { return own_call == Statics::destroyed_at_exit; }

void leave() {
  if (holds_exit()) {
    calls.fetch_sub(1);
    calls.notify_all();
  }
  own_call.reset();
  ForkGuard::leave();
}

void enter(Statics statics) {
  for (;;) {
    ForkGuard::enter();
    own_call = statics;
    if (!holds_exit()) return;
    calls.fetch_add(1);
    if (is_exiting || Clock::now() >= held_until.load()) return;
    leave();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void stop_calls() {
  // These may yet have to compile.
  if (!std::exchange(is_exiting, true) && !own_call) finish_background_tasks();
  held_until = Clock::time_point::max();
  // LLVM itself may call `exit`.
  for (int count = 0; (count = calls.load()) > (holds_exit() ? 1 : 0);) calls.wait(count);
  held_until = Clock::now() + longest_hold;
}

void end_calls() {
  stop_calls();
  is_too_late = true;
}

/// The thread that exits destroys its own objects before any static one.
struct StopCallsAtExit {
  ~StopCallsAtExit() { stop_calls(); }
};

[[maybe_unused]] const bool is_watching = (watch_for_exit(), std::atexit(end_calls) == 0);

}  // namespace

CompilerCall::CompilerCall(Statics statics) {
  TK_ASSERT(!own_call);
  enter(statics);
  if (!holds_exit() || !is_too_late) return;
  leave();
  fail(ErrorKind::runtime,
       "cannot compile, since the process is exiting; join the threads that compile before main returns");
}

CompilerCall::~CompilerCall() {
  // Handlers run newest first, and a compiler makes static objects as it needs them, most at its first use.
  if (holds_exit() && std::has_single_bit(++finished_calls) && !is_exiting) (void)std::atexit(end_calls);
  leave();
}

void CompilerCall::step_outside(FunctionRef<void()> work) {
  if (ForkGuard::depth() == 0) return work();
  if (!own_call || ForkGuard::depth() > 1) return;
  struct Return {
    Statics statics;
    ~Return() { enter(statics); }
  } const afterwards{*own_call};
  leave();
  work();
}

bool is_main_thread() noexcept { return gettid() == getpid(); }

void watch_for_exit() noexcept {
  // Another thread's objects are also destroyed when it merely ends.
  if (!is_main_thread()) return;
  thread_local const StopCallsAtExit watcher;
}

}  // namespace tensorkiln
