// All that differs between OpenCL and CUDA.
//
// A driver serves one device through one queue, which does its work in order. Any thread may call it. An
// address on the device is a pointer that the host may add to, but not follow.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "devices/batch.h"
#include "tensor/backend.h"

namespace tensorkiln::drivers {

/// One of `DeviceCode::modules`, loaded.
class Module {
 public:
  virtual ~Module() = default;
  /// The kernel is valid while the module lives. Its workgroup is smaller if the driver allows it no more.
  virtual Kernel find(const std::string& name, int workgroup_size, int dynamic_shared_bytes) = 0;
};

/// A batch that the driver has taken in once, and starts with one call.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Gives one call other arguments or another size, from the next replay on. Its kernel stays.
  virtual void update(std::size_t position, const Call& call) = 0;
  virtual void replay() = 0;
};

/// Host memory that the device can reach without the CPU's help.
using PinnedMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

class Driver {
 public:
  virtual ~Driver() = default;

  /// Aligned to 128 bytes, or null if the device has no room.
  virtual std::byte* allocate(std::int64_t bytes) = 0;
  /// In bytes, however much room there is.
  virtual std::int64_t largest_block() const { return INT64_MAX; }
  /// Queued work may still be using the block.
  virtual void free(std::byte* block) noexcept = 0;
  virtual PinnedMemory allocate_pinned(std::int64_t bytes) = 0;

  // These queue the work and return. No count is 0.
  virtual void upload(std::byte* target, const std::byte* pinned, std::int64_t bytes) = 0;
  virtual void download(std::byte* pinned, const std::byte* source, std::int64_t bytes) = 0;
  virtual void copy(std::byte* target, const std::byte* source, std::int64_t bytes) = 0;
  virtual void fill(std::byte* target, std::byte value, std::int64_t bytes) = 0;
  virtual void launch(const Call& call) = 0;

  /// Done once all that is queued now has finished.
  virtual std::unique_ptr<Event> mark() = 0;
  /// Waits for that.
  virtual void finish() = 0;

  virtual std::unique_ptr<Module> load(const std::string& code) = 0;
  /// Null if the driver cannot replay.
  virtual std::unique_ptr<Recording> record(const Batch& /*batch*/) { return nullptr; }
  /// Runs the batch and waits. Gives the time of each call, by the device's clock.
  virtual std::vector<std::chrono::nanoseconds> time(const Batch& batch) = 0;

  // As in Backend.
  virtual void hand_over(std::uintptr_t /*stream*/) {}
  virtual void wait_for_other_streams() noexcept {}
};

/// A device that is present. Opening it may cost a second and much memory, so that waits until it is used.
struct FoundDevice {
  DeviceInfo info;
  std::function<std::unique_ptr<Driver>()> open;
};

/// These throw an Error that says what is missing, rather than give none.
std::vector<FoundDevice> find_opencl_devices();
std::vector<FoundDevice> find_cuda_devices();

}  // namespace tensorkiln::drivers
