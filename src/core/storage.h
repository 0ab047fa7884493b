#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "core/backend.h"

namespace tensorkiln {

/// The memory that a tensor and its views share, and the queued work that touches it.
class Storage {
 public:
  /// New memory.
  Storage(Device device, std::size_t bytes);
  /// Another owner's CPU memory. `deleter` may be null.
  Storage(void* data, std::unique_ptr<detail::Deleter> deleter) noexcept;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  void* data() const { return data_; }
  Device device() const { return device_; }
  /// See TensorLayout::indirect.
  const std::uint32_t* indirect() const { return &indirect_; }

  /// Whether code that knows nothing of pending work can reach the memory.
  bool is_shared() const { return !owned_ || loans_.load() != 0; }
  void count_loan(int change) { loans_.fetch_add(change); }

  /// Throws if the work that was to fill the memory failed.
  void wait_to_read() { wait(false); }
  void wait_to_write() { wait(true); }

  /// The queued work that fills the memory, or null.
  std::shared_ptr<Event> writer();
  void set_writer(std::shared_ptr<Event> event);
  void add_reader(std::shared_ptr<Event> event);

 private:
  void wait(bool for_readers);
  /// Forgets finished readers and updates `indirect_`. The mutex is held.
  void refresh();

  void* data_;
  std::size_t bytes_ = 0;
  Device device_;
  bool owned_;
  std::unique_ptr<detail::Deleter> deleter_;
  std::atomic<std::int64_t> loans_{0};

  std::uint32_t indirect_ = 0;
  std::mutex mutex_;
  std::shared_ptr<Event> writer_;
  std::vector<std::shared_ptr<Event>> readers_;
};

}  // namespace tensorkiln
