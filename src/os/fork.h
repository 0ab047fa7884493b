// State that a forked child can still use.
//
// A child has only the thread that forked. What another had locked stays locked, and what it was
// initialising, such as a function's static variable, is waited for in vain. So `fork` waits until no thread
// is in such a place. The library has no function-local static that needs a guard or a destructor; it has
// `lazy` instead.
#pragma once

#include <atomic>
#include <mutex>

namespace tensorkiln {

/// `fork` waits while one lives on another thread. The thread that forks may hold Python's GIL, so nothing
/// under a guard may call Python, or wait for a thread that has no guard. They may nest.
class ForkGuard {
 public:
  ForkGuard() noexcept { enter(); }
  ~ForkGuard() { leave(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  static void enter() noexcept;
  static void leave() noexcept;
  /// How many this thread has.
  static int depth() noexcept;
};

/// A mutex that is held under a `ForkGuard`, so that no child inherits it locked.
class ForkSafeMutex {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  std::mutex mutex_;
};

/// The same for a global mutex, at no cost to each lock: `fork` itself takes it. Whoever holds it may take no
/// other lock. Call this while the library loads.
bool hold_across_fork(std::mutex& mutex) noexcept;

/// Registers handlers, any of which may be null, as `pthread_atfork` does. Call this while the library loads.
bool at_fork(void (*before)(), void (*parent)(), void (*child)()) noexcept;

/// The number of forks between the loading of the library and this process.
int fork_count() noexcept;

/// A recursive mutex for work that `fork` cannot wait for. In a child that inherited it locked, what it
/// guards may be half changed, so locking it is an error.
class ForkAwareMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::recursive_mutex mutex_;
  std::atomic<int> usable_in_ = fork_count();
};

/// The object that `make` allocates at the first call from this place in the source. It is never destroyed,
/// since other threads may use it while the process exits. `make` runs under a `ForkGuard`.
template <typename Make>
auto& lazy(Make make) {
  static constinit std::atomic<decltype(make())> instance = nullptr;
  if (auto* const made = instance.load(std::memory_order_acquire)) [[likely]]
    return *made;
  static constinit ForkSafeMutex mutex;
  const std::scoped_lock lock(mutex);
  if (instance.load() == nullptr) instance.store(make());
  return *instance.load();
}

}  // namespace tensorkiln
