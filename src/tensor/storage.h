// The memory behind tensors, and who else can reach it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "os/fork.h"
#include "tensor/backend.h"

namespace tensorkiln {

/// The memory that a tensor and its views share, and the queued work that touches it.
class Storage {
 public:
  /// New memory.
  Storage(Device device, std::size_t bytes);
  /// Another owner's memory. `deleter` may be null.
  Storage(Device device, void* data, std::unique_ptr<detail::Deleter> deleter) noexcept;
  /// Part of a storage that outlives this one, and whose pending work its maker sees to.
  Storage(Device device, void* data) noexcept;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  void* data() const { return data_; }
  Device device() const { return device_; }
  /// See TensorLayout::indirect.
  const std::uint32_t* indirect() const { return &indirect_; }

  /// Whether code that knows nothing of pending work can reach the memory.
  bool is_shared() const { return owner_ == Owner::other || loans_.load() != 0; }
  void count_loan(int change) { loans_.fetch_add(change); }

  /// Throws if the work that was to fill the memory failed.
  void wait_to_read() { wait(false); }
  void wait_to_write() { wait(true); }

  /// The queued work that fills the memory, or null.
  std::shared_ptr<Event> writer();
  void set_writer(std::shared_ptr<Event> event);
  void add_reader(std::shared_ptr<Event> event);

 private:
  enum class Owner : char { self, other, larger_storage };

  void wait(bool for_readers);
  /// Forgets finished readers and updates `indirect_`. The mutex is held.
  void refresh();

  void* data_;
  std::size_t bytes_ = 0;
  Device device_;
  Owner owner_;
  std::unique_ptr<detail::Deleter> deleter_;
  std::atomic<std::int64_t> loans_{0};

  std::uint32_t indirect_ = 0;
  ForkSafeMutex mutex_;
  std::shared_ptr<Event> writer_;
  std::vector<std::shared_ptr<Event>> readers_;
};

/// As `detail::wrap`, for memory on any device.
Tensor wrap_on(Device device, detail::Blob data, IntList shape, const IntList* strides, DType dtype,
               std::unique_ptr<detail::Deleter> deleter);

/// A tensor of one axis over memory that the caller keeps, and has waited for.
Tensor borrow(Device device, std::byte* data, std::int64_t count, DType dtype);

/// Whether another library can reach the tensor's memory on a device. It would not wait for our queue, so
/// work on that memory is finished before the call that started it returns.
bool is_shared_on_device(const Tensor& tensor);

/// Lends a tensor's memory to another library. It waits for pending work, and while it lives no more is
/// queued on that memory, since the borrower would not wait for it. What is already in a device's queue is
/// the lender's to hand over.
class TENSORKILN_API Loan {
 public:
  explicit Loan(Tensor tensor);
  Loan(Loan&&) noexcept = default;
  ~Loan();

  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

}  // namespace tensorkiln
