// Copies between strided arrays on one device. They only move bytes, so they need no compiler of ours.
#pragma once

#include <array>
#include <mutex>

#include "devices/driver.h"
#include "tensor/strided_copy.h"

namespace tensorkiln::drivers {

/// The kernels of a Mover, in both dialects.
extern const char* const mover_source;

/// Any thread may call it.
class Mover {
 public:
  Mover(Driver& driver, const DeviceInfo& info) : driver_(driver), info_(info) {}

  /// Queues the copy. The arrays have one dtype, and do not overlap.
  void move(std::span<const std::int64_t> shape, const StridedArray& target, const StridedArray& source);

 private:
  /// In bytes, or in words once their width is chosen.
  struct Axis {
    std::int64_t size, to, from;
  };

  void launch(std::span<const Axis> axes, int width, std::byte* target, std::byte* source);
  const Kernel& kernel(int width);

  Driver& driver_;
  const DeviceInfo& info_;
  std::mutex mutex_;
  std::unique_ptr<Module> module_;
  std::array<Kernel, 5> kernels_;  ///< For words of 1, 2, 4, 8 and 16 bytes.
};

}  // namespace tensorkiln::drivers
