// Moving elements between the CPU and a device, through blocks of pinned memory.
#pragma once

#include <array>
#include <deque>
#include <mutex>

#include "devices/driver.h"
#include "tensor/strided_copy.h"

namespace tensorkiln::drivers {

/// The CPU gathers and casts one piece while the device moves another. Any thread may call it.
class Staging {
 public:
  explicit Staging(Driver& driver) : driver_(driver) {}

  /// Casts the host's `source` to `dtype`, into adjacent elements at `target` on the device. It returns when
  /// the source has been read, and the last piece is queued.
  void send(std::span<const std::int64_t> shape, std::byte* target, DType dtype, const StridedArray& source);
  /// Casts adjacent elements of `dtype`, at `source` on the device, into the host's `target`.
  void receive(std::span<const std::int64_t> shape, const StridedArray& target, const std::byte* source,
               DType dtype);

  /// Frees the idle blocks.
  void empty_cache();

 private:
  struct Block {
    PinnedMemory memory;
    std::size_t pool = 0;
    std::unique_ptr<Event> in_use;  ///< The device's last use of it.
  };
  class Lease;

  Block take(std::int64_t bytes);
  void give(Block block);

  Driver& driver_;
  std::mutex mutex_;
  std::array<std::deque<Block>, 2> idle_;  ///< Small blocks and large ones, the oldest first.
};

}  // namespace tensorkiln::drivers
