#include "core/task_queue.h"

#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "core/error.h"
#include "tensorkiln/threads.h"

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
    tasks_.push_back(std::move(task));
  }

  void wait_until_idle() {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [&] { return runners_ == 0; });
  }

 private:
  void serve() {
    pthread_setname_np(pthread_self(), "tensorkiln-run");
    is_runner = true;
    std::unique_lock lock(mutex_);
    while (!tasks_.empty()) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
    }
    --runners_;
    idle_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable idle_;
  std::deque<std::function<void()>> tasks_;
  int runners_ = 0;
};

TaskQueue& queue() {
  static TaskQueue* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new TaskQueue; });
    (void)std::atexit([] {
      if (!is_runner) instance->wait_until_idle();
    });
    return new TaskQueue;
  }();
  return *instance;
}

}  // namespace

void run_in_background(std::function<void()> task) { queue().push(std::move(task)); }

}  // namespace tensorkiln
