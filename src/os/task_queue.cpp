#include "os/task_queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "os/fork.h"
#include "os/thread_pool.h"

namespace tensorkiln {
namespace {

thread_local bool is_runner = false;

/// A runner ends when it finds nothing to do, so an idle process has none.
class TaskQueue {
 public:
  void push(std::function<void()> task) {
    const int most = get_num_threads();
    const std::lock_guard lock(mutex_);
    // A task that submits another may go on to wait for it.
    if (runners_ < most || is_runner) {
      try {
        std::thread(&TaskQueue::serve, this).detach();
        ++runners_;
      } catch (const std::system_error& error) {
        if (runners_ == 0) fail(ErrorKind::runtime, "cannot start a thread for the run: {}", error.what());
      }
    }
    unfinished_.insert(pushed_);
    tasks_.emplace_back(pushed_++, std::move(task));
  }

  void wait_for_earlier_tasks() {
    std::unique_lock lock(mutex_);
    const std::uint64_t end = pushed_;
    finished_.wait(lock, [&] { return unfinished_.empty() || *unfinished_.begin() >= end; });
  }

 private:
  void serve() {
    name_this_thread("tensorkiln-run");
    is_runner = true;
    std::unique_lock lock(mutex_);
    while (!tasks_.empty()) {
      auto [number, task] = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
      unfinished_.erase(number);
      finished_.notify_all();
    }
    --runners_;
  }

  std::mutex mutex_;
  std::condition_variable finished_;
  std::deque<std::pair<std::uint64_t, std::function<void()>>> tasks_;
  std::set<std::uint64_t> unfinished_;
  std::uint64_t pushed_ = 0;
  int runners_ = 0;
};

TaskQueue*& queue() {
  return lazy([] { return new TaskQueue*(new TaskQueue); });
}

[[maybe_unused]] const bool is_fork_safe = at_fork(nullptr, nullptr, [] { queue() = new TaskQueue; });

}  // namespace

void run_in_background(std::function<void()> task) { queue()->push(std::move(task)); }

void finish_background_tasks() {
  if (!is_runner) queue()->wait_for_earlier_tasks();
}

}  // namespace tensorkiln
