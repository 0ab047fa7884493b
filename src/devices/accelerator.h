// An OpenCL or CUDA device, as tensors and plans use it.
#pragma once

#include <atomic>

#include "devices/device_code.h"
#include "devices/process.h"
#include "devices/transfers.h"

namespace tensorkiln::drivers {

/// Queues a cast between contiguous tensors of one axis on one device, and says whether it could.
using DeviceCast = bool (*)(const Tensor& target, const Tensor& source);

/// The compiler offers its kernels here. Without it, a cast on a device goes through the CPU.
void set_device_cast(DeviceCast cast);

/// Never destroyed. Any thread may call it.
class Accelerator final : public Backend {
 public:
  Accelerator(FoundDevice found, int index) : found_(std::move(found)), index_(index) {}

  /// `device` is not the CPU.
  static Accelerator& of(Device device);

  // These open the device if need be, and throw in a forked child.
  Driver& driver() { return *open().driver; }
  Transfers& transfers() { return open().transfers; }
  Allocator& allocator() { return open().allocator; }

  const DeviceInfo& info() const override { return found_.info; }
  void* allocate(std::size_t bytes) override;
  void free(void* data, std::size_t bytes) noexcept override;
  void empty_cache() override;
  void copy(const Tensor& target, const Tensor& source) override;
  void synchronize() override;
  void hand_over(std::uintptr_t stream) override { driver().hand_over(stream); }
  void wait_for_other_streams() noexcept override;

  /// Waits for the queue, if there is one, and ignores any failure.
  void finish_quietly() noexcept;

 private:
  struct Opened {
    Opened(const FoundDevice& found, Device device);

    std::unique_ptr<Driver> driver;
    Allocator allocator;
    Transfers transfers;
  };

  Device device() const { return {info().type, index_}; }
  Opened& open();
  /// Null if the device was never opened, or can no longer be used.
  Opened* if_open() const { return lifetime_.may_release() ? opened_.load() : nullptr; }

  const FoundDevice found_;
  const int index_;
  const Lifetime lifetime_;
  std::mutex opening_;
  std::atomic<Opened*> opened_ = nullptr;
};

/// A plan's kernels, on its device.
class LoadedKernels {
 public:
  LoadedKernels(Driver& driver, const DeviceCode& code, int threads);

  /// Valid while this object lives.
  const Kernel& operator[](std::size_t entry) const { return kernels_[entry]; }
  /// If the driver allows some kernels a smaller workgroup than they were written for, the smallest. They
  /// cannot run then.
  std::optional<int> workgroup_limit() const { return workgroup_limit_; }

 private:
  std::vector<std::unique_ptr<Module>> modules_;
  std::vector<Kernel> kernels_;
  std::optional<int> workgroup_limit_;
};

}  // namespace tensorkiln::drivers
