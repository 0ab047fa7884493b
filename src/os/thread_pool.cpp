#include "os/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "os/cancellation.h"
#include "os/cpu_quota.h"
#include "os/float_mode.h"
#include "os/fork.h"
#include "os/mapped_files.h"

namespace tensorkiln {
namespace {

// Long enough to bridge the serial gaps inside a model, short enough that an idle process uses no CPU.
constexpr auto spin_time = std::chrono::microseconds(300);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `done`, for at most `spin_time`. Returns whether it is done.
template <typename Predicate>
bool spin_until(Predicate done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int i = 0; i < 32; ++i) {
      relax();
      if (done()) return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Moves this thread off `cpu`, if it may run on another. Linux often wakes a thread on its waker's CPU, and
/// takes tens of milliseconds to part two that both stay busy.
void leave_cpu(int cpu) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

/// One thread's range of work units. Both ends are in one word, so that the owner and thieves agree.
class alignas(64) Share {
 public:
  struct Range {
    std::uint32_t first, last;
  };

  void reset(Range range) { range_.store(range, std::memory_order_relaxed); }

  /// Takes a quarter of what is left: few calls at first, and small pieces when the threads converge.
  Range take(bool from_front) {
    Range left = range_.load(std::memory_order_relaxed);
    while (left.first < left.last) {
      const std::uint32_t size = std::max(1U, (left.last - left.first) / 4);
      const std::uint32_t cut = from_front ? left.first + size : left.last - size;
      const Range front{left.first, cut}, back{cut, left.last};
      if (range_.compare_exchange_weak(left, from_front ? back : front, std::memory_order_relaxed)) {
        return from_front ? front : back;
      }
    }
    return {0, 0};
  }

 private:
  std::atomic<Range> range_{};
};

class Pool {
 public:
  /// Returns false, having done nothing, if another call has the pool.
  bool try_run(std::int64_t count, int threads, ChunkFunction function) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads - 1);
    threads = std::min(threads, started_ + 1);

    function_ = &function;
    leader_ = CancellationScope::current();
    count_ = count;
    unit_ = (count >> 31) + 1;
    threads_ = threads;
    failed_.store(false, std::memory_order_relaxed);
    const std::int64_t units = (count - 1) / unit_ + 1;
    for (int i = 0; i < threads; ++i) {
      shares_[i].reset({static_cast<std::uint32_t>(units * i / threads),
                        static_cast<std::uint32_t>(units * (i + 1) / threads)});
    }
    caller_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    inside_.fetch_or(open);
    for (int i = 1; i < threads; ++i) {
      invitations_[i].count.fetch_add(1);
      invitations_[i].count.notify_one();
    }

    work(0);

    // Only workers that came in are waited for: one that is asleep or descheduled delays nobody.
    inside_.fetch_and(~open);
    if (!spin_until([&] { return inside_.load() == 0; })) sleep_until_workers_leave();
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (!error) return true;
    poll_cancellation();  // It outranks a chunk's own error.
    std::rethrow_exception(error);
  }

 private:
  static constexpr std::uint32_t open = 1U << 31;

  struct alignas(64) Invitation {
    std::atomic<std::uint32_t> count{0};
  };

  void start_workers(int wanted) noexcept {
    try {
      for (; started_ < wanted; ++started_) std::thread(&Pool::serve, this, started_ + 1).detach();
    } catch (const std::exception&) {
      return;  // The system has no more threads to give; those that exist do the work.
    }
  }

  [[noreturn]] void serve(int worker) {
    name_this_thread("tensorkiln");
    // A thread starts with the mode and the signal mask of the one that made it.
    const FloatMode mode;
    const AllowBusErrors allowed;
    std::atomic<std::uint32_t>& invitation = invitations_[worker].count;
    for (std::uint32_t seen = 0;;) {
      if (!spin_until([&] { return invitation.load() != seen; })) invitation.wait(seen);
      if (const int cpu = sched_getcpu(); cpu == caller_cpu_.load(std::memory_order_relaxed)) leave_cpu(cpu);
      seen = invitation.load();
      if ((inside_.fetch_add(1) & open) != 0 && worker < threads_) {
        const CancellationScope scope(leader_);
        work(worker);
      }
      if (inside_.fetch_sub(1) == 1) {
        const std::lock_guard lock(leaving_);
        all_left_.notify_one();
      }
    }
  }

  /// The caller goes on polling, since the workers only hear of a cancellation from it.
  void sleep_until_workers_leave() noexcept {
    const auto sleep_unless_left = [&] {
      std::unique_lock lock(leaving_);
      return all_left_.wait_for(lock, std::chrono::milliseconds(20), [&] { return inside_.load() == 0; });
    };
    while (!sleep_unless_left()) {
      try {
        poll_cancellation();
      } catch (const Cancelled&) {
        keep_error();
      }
    }
  }

  void work(int worker) noexcept {
    try {
      for (int step = 0; step < threads_; ++step) {
        Share& share = shares_[(worker + step) % threads_];
        while (!failed_.load(std::memory_order_relaxed)) {
          const auto [first, last] = share.take(step == 0);
          if (first == last) break;
          (*function_)(first* unit_, last > count_ / unit_ ? count_ : last * unit_, worker);
        }
      }
    } catch (...) {
      keep_error();
    }
  }

  void keep_error() noexcept {
    if (!failed_.exchange(true)) error_ = std::current_exception();
  }

  std::atomic<bool> busy_{false};
  int started_ = 0;

  // The current call. Written before `open` is set, and read only by threads counted in `inside_`.
  alignas(64) const ChunkFunction* function_ = nullptr;
  const CancellationScope* leader_ = nullptr;
  std::int64_t count_ = 0;
  std::int64_t unit_ = 1;  ///< Chunks in a work unit: more than one only when 32 bits cannot count them.
  int threads_ = 0;
  std::atomic<int> caller_cpu_{-1};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;

  alignas(64) std::atomic<std::uint32_t> inside_{0};  ///< Workers in the call, and the `open` bit.
  alignas(64) std::mutex leaving_;
  std::condition_variable all_left_;
  std::array<Share, max_threads> shares_;
  std::array<Invitation, max_threads> invitations_;
};

/// Never destroyed, since workers may outlive `main`.
constinit std::atomic<Pool*> current_pool = nullptr;

Pool& pool() {
  if (current_pool.load(std::memory_order_acquire) == nullptr) {
    auto* const made = new Pool;
    if (Pool* none = nullptr; !current_pool.compare_exchange_strong(none, made)) delete made;
  }
  return *current_pool.load(std::memory_order_acquire);
}

int default_thread_count() {
  if (const char* variable = std::getenv("TENSORKILN_NUM_THREADS"); variable != nullptr && *variable != 0) {
    const std::string_view text = variable;
    int count = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
    if (error != std::errc() || end != text.end() || count < 1 || count > max_threads) {
      fail(ErrorKind::value, "TENSORKILN_NUM_THREADS is '{}', expected an integer from 1 to {}", text,
           max_threads);
    }
    return count;
  }
  cpu_set_t cpus;
  const int usable = sched_getaffinity(0, sizeof cpus, &cpus) == 0
                         ? CPU_COUNT(&cpus)
                         : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(std::min(usable, cpu_quota()), 1, max_threads);
}

std::atomic<int> chosen_count{0}, default_count{0};
thread_local int threads_allowed = max_threads;

/// A forked child has none of the threads, so it starts over. It often pins itself, or is put in a container
/// of its own, before it runs anything.
[[maybe_unused]] const bool is_fork_safe = at_fork(nullptr, nullptr, [] {
  current_pool = nullptr;
  default_count = 0;
});

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) {
    fail(ErrorKind::value, "set_num_threads: got {}, expected an integer from 1 to {}", count, max_threads);
  }
  chosen_count.store(count, std::memory_order_relaxed);
}

int get_num_threads() {
  if (const int chosen = chosen_count.load(std::memory_order_relaxed)) return chosen;
  if (const int known = default_count.load(std::memory_order_relaxed)) return known;
  return default_count = default_thread_count();
}

ThreadLimit::ThreadLimit(int threads) : outer_(std::exchange(threads_allowed, threads)) {}
ThreadLimit::~ThreadLimit() { threads_allowed = outer_; }
int ThreadLimit::current() { return threads_allowed; }

void name_this_thread(const char* name) noexcept { pthread_setname_np(pthread_self(), name); }

void run_chunks(std::int64_t count, int thread_limit, ChunkFunction function, std::int64_t most_at_once) {
  if (count <= 0) return;
  if (most_at_once < count && CancellationScope::current() != nullptr) {
    return run_chunks(count, thread_limit, [&](std::int64_t first, std::int64_t last, int worker) {
      while (first < last) {
        poll_cancellation();
        const std::int64_t end = first + std::min(most_at_once, last - first);
        function(std::exchange(first, end), end, worker);
      }
    });
  }
  const FloatMode mode;
  const auto threads =
      static_cast<int>(std::min<std::int64_t>(count, std::min(thread_limit, get_num_threads())));
  if (threads <= 1 || !pool().try_run(count, threads, function)) function(0, count, 0);
}

}  // namespace tensorkiln
