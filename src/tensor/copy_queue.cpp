// Queued copies run in order on one thread, which shares out each through the pool. Those that involve a
// device have a second thread, since they may wait long for the device, or for the compiler.
#include "tensor/copy_queue.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "os/cancellation.h"
#include "os/fork.h"
#include "os/thread_pool.h"

namespace tensorkiln {
namespace {

class Queue;

class QueuedCopy final : public Event {
 public:
  QueuedCopy(const Queue& queue, Backend& backend, Tensor target, Tensor source, std::shared_ptr<Event> after)
      : queue_(queue),
        backend_(backend),
        target_(std::move(target)),
        source_(std::move(source)),
        after_(std::move(after)) {}

  void run() noexcept {
    try {
      if (after_) after_->wait();
      backend_.copy(target_, source_);
    } catch (...) {
      error_ = std::current_exception();
    }
    // The storages point back to this event.
    target_ = source_ = Tensor();
    after_.reset();
    done_.store(true, std::memory_order_release);
    done_.notify_all();
  }

  const Queue& queue() const { return queue_; }
  bool is_done() const override { return done_.load(std::memory_order_acquire) || is_lost(); }

  void wait() const override {
    if (is_lost()) {
      fail(
          ErrorKind::runtime,
          "a copy from a device was still filling this tensor when the process forked: synchronize it first");
    }
    if (&backend_ != &cpu_backend()) poll_until([&] { return is_done(); });
    done_.wait(false, std::memory_order_acquire);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  bool is_lost() const;

  const Queue& queue_;
  Backend& backend_;
  Tensor target_, source_;
  std::shared_ptr<Event> after_;
  std::exception_ptr error_;
  std::atomic<bool> done_{false};
};

/// Never destroyed.
class Queue {
 public:
  void push(std::shared_ptr<QueuedCopy> copy) {
    const std::lock_guard lock(mutex_);
    if (!started_) {
      try {
        std::thread(&Queue::serve, this).detach();
      } catch (const std::system_error& error) {
        fail(ErrorKind::runtime, "cannot start the thread for non-blocking copies: {}", error.what());
      }
      started_ = true;
    }
    copies_.push_back(std::move(copy));
    changed_.notify_all();
  }

  /// Waits until the queue is empty, and keeps it so until `resume`.
  void pause() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return copies_.empty(); });
    lock.release();
  }
  void resume() { mutex_.unlock(); }

  /// Set in a forked child, which lacks the thread.
  bool is_abandoned = false;

 private:
  [[noreturn]] void serve() {
    name_this_thread("tensorkiln-copy");
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !copies_.empty(); });
      QueuedCopy& copy = *copies_.front();
      lock.unlock();
      copy.run();
      lock.lock();
      copies_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<QueuedCopy>> copies_;
  bool started_ = false;
};

bool QueuedCopy::is_lost() const { return queue_.is_abandoned && !done_.load(std::memory_order_acquire); }

struct Queues {
  Queue *host = new Queue, *device = new Queue;
};

Queues& queues() {
  return lazy([] { return new Queues; });
}
Queue& host_queue() { return *queues().host; }
Queue& device_queue() { return *queues().device; }

/// A forked child has no thread to finish what was queued, so `fork` waits for the host's copies. It cannot
/// wait for a device's, which may need the compiler.
[[maybe_unused]] const bool is_fork_safe =
    at_fork([] { host_queue().pause(); }, [] { host_queue().resume(); },
            [] { std::exchange(queues(), {}).device->is_abandoned = true; });

}  // namespace

std::shared_ptr<Event> queue_copy(Backend& backend, const Tensor& target, const Tensor& source,
                                  std::shared_ptr<Event> after) {
  const auto* earlier = dynamic_cast<const QueuedCopy*>(after.get());
  const bool needs_device =
      &backend != &cpu_backend() || (earlier != nullptr && &earlier->queue() == &device_queue());
  Queue& queue = needs_device ? device_queue() : host_queue();
  auto copy = std::make_shared<QueuedCopy>(queue, backend, target, source, std::move(after));
  queue.push(copy);
  return copy;
}

void finish_device_copies() {
  device_queue().pause();
  device_queue().resume();
}

}  // namespace tensorkiln
