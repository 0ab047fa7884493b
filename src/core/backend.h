// The device interface: what a tensor needs from the device that holds it.
#pragma once

#include <cstddef>
#include <memory>

#include "core/device_info.h"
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
  /// Queues the same, to start once `after`, which may be null, is done. Holds both tensors until then.
  virtual std::shared_ptr<Event> copy_async(const Tensor& target, const Tensor& source,
                                            std::shared_ptr<Event> after) = 0;
};

Backend& cpu_backend();
Backend& backend_of(Device device);

/// Adds the next device of `type`. Called while the library loads, or before other threads use it.
Device register_backend(DeviceType type, std::unique_ptr<Backend> backend);

}  // namespace tensorkiln
