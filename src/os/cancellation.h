// Stopping long work from outside, as Ctrl-C does.
//
// Whoever calls into the library opens a `CancellationScope` with a hook. Long work calls `poll_cancellation`
// every few milliseconds, which runs the hook now and then. If the hook throws, the work is cancelled.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <stop_token>
#include <utility>

#include "base/function_ref.h"
#include "tensorkiln/export.h"

namespace tensorkiln {

/// Unwinds cancelled work. It is not an Error, so nothing relabels it, retries after it or remembers it.
class TENSORKILN_API Cancelled : public std::exception {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it keeps the exception, for the bindings to raise.
  explicit Cancelled(std::exception_ptr cause) : cause_(std::move(cause)) {}

  /// What the hook threw. It is null if the work was stopped instead.
  const std::exception_ptr& cause() const { return cause_; }
  const char* what() const noexcept override { return "cancelled"; }

 private:
  std::exception_ptr cause_;
};

/// The innermost one on a thread decides whether its work is cancelled.
class TENSORKILN_API CancellationScope {
 public:
  using Hook = void (*)();

  /// Once the work has lasted a tenth of a second, `hook` is called that often, on this thread only. With no
  /// hook, the work cannot be cancelled.
  explicit CancellationScope(Hook hook = nullptr) noexcept;
  /// For a thread that helps with another's work. `leader` is that thread's `current()`, and outlives this.
  explicit CancellationScope(const CancellationScope* leader) noexcept;
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

  /// The scope whose hook can cancel this thread's work, or null.
  static const CancellationScope* current() noexcept;

  /// Set once the work is cancelled. Generated code watches it, since it cannot poll.
  const std::atomic<bool>& flag() const { return is_cancelled_; }

 private:
  friend void poll_cancellation();
  friend void run_until_stopped(const std::stop_token& stop, FunctionRef<void()> work);

  void call_hook_if_due();

  CancellationScope* const outer_;
  const CancellationScope* leader_;  ///< This one, if it has a hook or can be stopped.
  const Hook hook_ = nullptr;
  std::chrono::nanoseconds next_call_{};
  std::exception_ptr cause_;
  std::atomic<bool> is_cancelled_{false}, has_cause_{false};
};

/// Throws Cancelled if this thread's work has been cancelled, and again at each later call. It takes a few
/// nanoseconds. A hook may block, or call the library, so hold no lock that either could need.
void poll_cancellation();

/// Does `work`, which a request to stop cancels with an Error. Any hook of this thread's still applies.
void run_until_stopped(const std::stop_token& stop, FunctionRef<void()> work);

/// Polls once in many steps of a loop, where each is too short to pay for it.
class Pacer {
 public:
  /// A step takes some nanoseconds.
  void step(std::int64_t steps = 1) {
    left_ -= steps;
    if (left_ > 0) return;
    left_ = steps_between_polls;
    poll_cancellation();
  }

 private:
  static constexpr std::int64_t steps_between_polls = 1 << 16;
  std::int64_t left_ = steps_between_polls;
};

/// Called before a wait that cannot be cancelled. It polls until `is_ready`, so that the wait is then short.
/// It returns at once if this thread's work cannot be cancelled either.
void poll_until(FunctionRef<bool()> is_ready);

/// Does `work`, which is long and can only watch the `flag`, on a thread of its own while this one polls.
void run_while_polling(FunctionRef<void()> work);

/// The same, for work that nothing can stop. If it is cancelled, it is left to finish alone, so it must own
/// all that it uses.
void run_or_abandon(std::function<void()> work);

}  // namespace tensorkiln
