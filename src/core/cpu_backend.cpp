// The CPU as a device. Queued copies run in order on one thread, which shares out each through the pool.
#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "core/backend.h"
#include "core/error.h"
#include "core/host_memory.h"
#include "core/strided_copy.h"
#include "core/tensor_impl.h"

namespace tensorkiln {
namespace {

void copy_on_host(const Tensor& target, const Tensor& source) {
  strided_copy(target.shape(), {impl_of(target).data, target.strides().data(), target.dtype()},
               {impl_of(source).data, source.strides().data(), source.dtype()});
}

class QueuedCopy final : public Event {
 public:
  QueuedCopy(Tensor target, Tensor source, std::shared_ptr<Event> after)
      : target_(std::move(target)), source_(std::move(source)), after_(std::move(after)) {}

  void run() noexcept {
    try {
      if (after_) after_->wait();
      copy_on_host(target_, source_);
    } catch (...) {
      error_ = std::current_exception();
    }
    // The storages point back to this event.
    target_ = source_ = Tensor();
    after_.reset();
    done_.store(true, std::memory_order_release);
    done_.notify_all();
  }

  bool is_done() const override { return done_.load(std::memory_order_acquire); }

  void wait() const override {
    done_.wait(false, std::memory_order_acquire);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  Tensor target_, source_;
  std::shared_ptr<Event> after_;
  std::exception_ptr error_;
  std::atomic<bool> done_{false};
};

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

 private:
  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "tensorkiln-copy");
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

/// A forked child has no thread to finish what was queued, so `fork` waits for it.
Queue& queue() {
  static Queue* instance = [] {
    // Handlers run newest first before a fork, and a copy may free a block: the cache's must be the older.
    cached_host_bytes();
    pthread_atfork([] { queue().pause(); }, [] { queue().resume(); }, [] { instance = new Queue; });
    return new Queue;
  }();
  return *instance;
}

class CpuBackend final : public Backend {
 public:
  void* allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void free(void* data, std::size_t bytes) noexcept override { free_host(data, bytes); }
  void empty_cache() override { empty_host_cache(); }
  void copy(const Tensor& target, const Tensor& source) override { copy_on_host(target, source); }

  std::shared_ptr<Event> copy_async(const Tensor& target, const Tensor& source,
                                    std::shared_ptr<Event> after) override {
    auto queued = std::make_shared<QueuedCopy>(target, source, std::move(after));
    queue().push(queued);
    return queued;
  }
};

}  // namespace

Backend& cpu_backend() {
  static Backend* instance = new CpuBackend;
  return *instance;
}

}  // namespace tensorkiln
