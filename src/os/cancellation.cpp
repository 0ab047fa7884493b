#include "os/cancellation.h"

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "os/exit.h"
#include "os/float_mode.h"

namespace tensorkiln {
namespace {

using namespace std::chrono_literals;

// Python's hook takes the GIL, for which it may wait 5 ms.
constexpr auto time_between_hooks = 100ms;
constexpr auto longest_sleep = 10ms;

thread_local CancellationScope* innermost = nullptr;

/// It moves in steps of a few milliseconds, and is read in a fraction of the time that `steady_clock` takes.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// Work that one thread does and another waits for.
class Job {
 public:
  explicit Job(std::function<void()> work) : work_(std::move(work)) {}

  void run() noexcept {
    try {
      std::exchange(work_, nullptr)();
    } catch (...) {
      error_ = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    is_done_ = true;
    finished_.notify_one();
  }

  void poll_until_done() {
    while (!sleep_unless_done()) poll_cancellation();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  bool sleep_unless_done() {
    std::unique_lock lock(mutex_);
    return finished_.wait_for(lock, longest_sleep, [&] { return is_done_; });
  }

  std::function<void()> work_;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable finished_;
  bool is_done_ = false;
};

/// Gives no thread if the system has no more.
std::jthread try_to_start(std::function<void()> body) {
  try {
    return std::jthread(std::move(body));
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace

CancellationScope::CancellationScope(Hook hook) noexcept
    : outer_(std::exchange(innermost, this)), leader_(hook != nullptr ? this : nullptr), hook_(hook) {}

CancellationScope::CancellationScope(const CancellationScope* leader) noexcept
    : outer_(std::exchange(innermost, this)), leader_(leader) {}

CancellationScope::~CancellationScope() { innermost = outer_; }

const CancellationScope* CancellationScope::current() noexcept {
  return innermost != nullptr ? innermost->leader_ : nullptr;
}

void CancellationScope::call_hook_if_due() {
  const std::chrono::nanoseconds now = coarse_time();
  if (now < next_call_ || is_cancelled_.load(std::memory_order_relaxed)) return;
  // The first poll starts the clock, so a short call never reads it.
  if (next_call_ == 0ns) {
    next_call_ = now + time_between_hooks;
    return;
  }
  try {
    const FloatMode mode;
    const CancellationScope apart_from_this_work;
    CompilerCall::step_outside([&] { hook_(); });
  } catch (const std::exception&) {
    cause_ = std::current_exception();
    has_cause_.store(true, std::memory_order_release);
    is_cancelled_.store(true, std::memory_order_release);
  }
  next_call_ = coarse_time() + time_between_hooks;
}

void poll_cancellation() {
  CancellationScope* const scope = innermost;
  if (scope == nullptr || scope->leader_ == nullptr) return;
  if (scope->hook_ != nullptr) scope->call_hook_if_due();
  const CancellationScope& leader = *scope->leader_;
  if (leader.is_cancelled_.load(std::memory_order_acquire))
    throw Cancelled(leader.has_cause_.load(std::memory_order_acquire) ? leader.cause_ : nullptr);
}

void run_until_stopped(const std::stop_token& stop, FunctionRef<void()> work) {
  CancellationScope scope(innermost != nullptr ? innermost->hook_ : nullptr);
  scope.leader_ = &scope;
  const std::stop_callback on_request(stop,
                                      [&] { scope.is_cancelled_.store(true, std::memory_order_release); });
  try {
    poll_cancellation();
    work();
  } catch (const Cancelled& cancelled) {
    if (cancelled.cause()) throw;
    fail(ErrorKind::cancelled, "the run was cancelled");
  }
}

void poll_until(FunctionRef<bool()> is_ready) {
  if (CancellationScope::current() == nullptr) return;
  const auto start = std::chrono::steady_clock::now();
  while (!is_ready()) {
    poll_cancellation();
    // Sleeping lengthens a wait by a hundredth at most, given that the system adds 50 µs to each sleep.
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 10ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 200, longest_sleep));
    }
  }
}

void run_while_polling(FunctionRef<void()> work) {
  const CancellationScope* const leader = CancellationScope::current();
  if (leader == nullptr) return work();
  Job job([&] {
    const CancellationScope scope(leader);
    work();
  });
  const std::jthread helper = try_to_start([&] { job.run(); });
  helper.joinable() ? job.poll_until_done() : work();
}

void run_or_abandon(std::function<void()> work) {
  if (CancellationScope::current() == nullptr) return work();
  const auto job = std::make_shared<Job>(std::move(work));
  std::jthread helper = try_to_start([job] { job->run(); });
  if (!helper.joinable()) job->run();
  try {
    job->poll_until_done();
  } catch (const Cancelled&) {
    if (helper.joinable()) helper.detach();
    throw;
  }
}

}  // namespace tensorkiln
