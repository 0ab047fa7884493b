#include "os/fork.h"

#include <pthread.h>

#include <array>
#include <span>

#include "base/error.h"

namespace tensorkiln {
namespace {

constinit std::atomic<int> guarded_threads = 0, forks_waiting = 0, forks_done = 0;
constinit thread_local int guards = 0;

constinit std::array<std::mutex*, 48> global_mutexes{};
constinit std::size_t global_mutex_count = 0;

constinit ForkSafeMutex first_locks;

std::span<std::mutex* const> held_mutexes() { return std::span(global_mutexes).first(global_mutex_count); }
int own_share() { return guards > 0 ? 1 : 0; }

void count_out() {
  guarded_threads.fetch_sub(1);
  if (forks_waiting.load() > 0) guarded_threads.notify_all();
}

void before_fork() {
  forks_waiting.fetch_add(1);
  for (int count = 0; (count = guarded_threads.load()) > own_share();) guarded_threads.wait(count);
  for (std::mutex* const mutex : held_mutexes()) mutex->lock();
}

void in_parent() {
  for (std::mutex* const mutex : held_mutexes()) mutex->unlock();
  forks_waiting.fetch_sub(1);
  forks_waiting.notify_all();
}

void in_child() {
  for (std::mutex* const mutex : held_mutexes()) mutex->unlock();
  guarded_threads = own_share();
  forks_waiting = 0;
  ++forks_done;
}

/// Before a fork, handlers run newest first. These are the library's oldest, so that the others may wait for
/// threads that need a guard.
[[gnu::constructor(101)]] void watch_forks() { pthread_atfork(before_fork, in_parent, in_child); }

}  // namespace

void ForkGuard::enter() noexcept {
  if (guards++ > 0) return;
  for (;;) {
    guarded_threads.fetch_add(1);
    const int waiting = forks_waiting.load();
    if (waiting == 0) return;
    count_out();
    forks_waiting.wait(waiting);
  }
}

void ForkGuard::leave() noexcept {
  if (--guards == 0) count_out();
}

int ForkGuard::depth() noexcept { return guards; }

bool hold_across_fork(std::mutex& mutex) noexcept {
  global_mutexes.at(global_mutex_count++) = &mutex;
  return true;
}

bool at_fork(void (*before)(), void (*parent)(), void (*child)()) noexcept {
  return pthread_atfork(before, parent, child) == 0;
}

int fork_count() noexcept { return forks_done.load(std::memory_order_relaxed); }

void ForkAwareMutex::lock() {
  if (usable_in_.load() != fork_count()) {
    const std::scoped_lock lock(first_locks);
    if (usable_in_.load() != fork_count() && !std::unique_lock(mutex_, std::try_to_lock)) {
      fail(ErrorKind::runtime,
           "another thread was using this graph when the process forked, so the child cannot use it");
    }
    usable_in_ = fork_count();
  }
  mutex_.lock();
}

}  // namespace tensorkiln
