// The device interface: what a tensor needs from the device that holds it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "target/device_info.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// Queued work. Any thread may ask about it.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool is_done() const = 0;
  /// Blocks until the work is done, and throws, every time, if it failed.
  virtual void wait() const = 0;
};

/// A device other than the CPU has one queue, which does its work in order. So work on its memory counts as
/// done once it is in that queue: whatever could tell the difference comes behind it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Not for the CPU.
  virtual const DeviceInfo& info() const;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* data, std::size_t bytes) noexcept = 0;
  virtual void empty_cache() = 0;

  /// Casts `source` into `target`. They have one shape and do not overlap; one is on this device, and the
  /// other here or on the CPU. The caller has waited for pending work on both.
  virtual void copy(const Tensor& target, const Tensor& source) = 0;

  /// Waits until the device's queue is empty.
  virtual void synchronize() {}
  /// Makes another library's CUDA stream wait for all that is queued.
  virtual void hand_over(std::uintptr_t /*stream*/) {}
  /// Waits for the work of every library on the device.
  virtual void wait_for_other_streams() noexcept {}
};

Backend& cpu_backend();
Backend& backend_of(Device device);

/// Loads the driver for `type`, and gives its devices. If there are none, throws an Error that says what is
/// missing. The `devices` folder defines it.
std::vector<std::unique_ptr<Backend>> discover_backends(DeviceType type);

/// Adds the next device of `type`, whose driver is then never looked for. Called before other threads use
/// the library.
Device register_backend(DeviceType type, std::unique_ptr<Backend> backend);

/// Whether `name` spells the device. Unlike making a Device of it, this loads no driver.
TENSORKILN_API bool is_name_of(std::string_view name, Device device);

}  // namespace tensorkiln
