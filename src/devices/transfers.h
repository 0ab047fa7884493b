// Copies and casts to, from and on a device: which side casts, and what crosses between them.
#pragma once

#include "devices/allocator.h"
#include "devices/mover.h"
#include "devices/staging.h"

namespace tensorkiln::drivers {

/// Up to this size a transfer costs its latency and no more, so the CPU casts, gathers and broadcasts, and no
/// kernel is compiled for it.
inline constexpr std::int64_t small_transfer_bytes = std::int64_t{16} << 10;

/// Each function is `strided_copy` for arrays in the places that it names. Any thread may call them.
class Transfers {
 public:
  /// Queues a cast of `count` adjacent elements on the device, or says that it cannot. With a count of 0 it
  /// only says.
  using Cast =
      std::function<bool(DType to, std::byte* target, DType from, std::byte* source, std::int64_t count)>;

  Transfers(Driver& driver, const DeviceInfo& info, Allocator& allocator, Cast cast)
      : driver_(driver),
        allocator_(allocator),
        cast_(std::move(cast)),
        staging_(driver),
        mover_(driver, info) {}

  /// Returns when the source has been read and the rest is queued.
  void upload(IntList shape, const StridedArray& target, const StridedArray& source);
  /// Returns when the target has been written.
  void download(IntList shape, const StridedArray& target, const StridedArray& source);
  /// Both are on the device.
  void copy(IntList shape, const StridedArray& target, const StridedArray& source);

  void empty_cache() { staging_.empty_cache(); }

 private:
  bool can_cast(DType to, DType from) const { return cast_(to, nullptr, from, nullptr, 0); }
  void cast(DType to, std::byte* target, DType from, std::byte* source, std::int64_t count);
  bool try_fill(std::byte* target, DType dtype, std::int64_t count, const StridedArray& element);

  Driver& driver_;
  Allocator& allocator_;
  Cast cast_;
  Staging staging_;
  Mover mover_;
};

}  // namespace tensorkiln::drivers
