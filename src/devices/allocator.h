// Device memory, with freed blocks kept for reuse.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "devices/driver.h"

namespace tensorkiln::drivers {

/// A freed block is handed out again at once, though queued kernels may still use it: its next user's work
/// goes behind them in the device's one queue.
class Allocator {
 public:
  /// `device` names it in errors.
  Allocator(Driver& driver, const DeviceInfo& info, std::string device);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator() { empty_cache(); }

  /// Never null. With no room even after the cache is emptied, it is a MemoryError.
  std::byte* allocate(std::int64_t bytes);
  /// `bytes` is what was asked for.
  void free(std::byte* block, std::int64_t bytes) noexcept;
  void empty_cache() noexcept;

  struct Usage {
    std::int64_t used = 0, cached = 0;
  };
  Usage usage() const;

 private:
  struct Idle {
    std::byte* block;
    std::int64_t size;
  };

  std::byte* take_idle(std::int64_t size);
  std::byte* take_new(std::int64_t size);
  /// Gives the driver the blocks that have been idle longest, until at most `bytes` are cached.
  void trim(std::int64_t bytes) noexcept;

  Driver& driver_;
  const std::string device_;
  const std::int64_t capacity_, cache_limit_;

  mutable std::mutex mutex_;
  Usage usage_;
  std::list<Idle> idle_;  ///< The oldest first.
  std::multimap<std::int64_t, std::list<Idle>::iterator> by_size_;
};

/// A block for the length of a scope.
class Temporary {
 public:
  Temporary(Allocator& allocator, std::int64_t bytes)
      : allocator_(allocator), bytes_(bytes), data_(allocator.allocate(bytes)) {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() { allocator_.free(data_, bytes_); }

  std::byte* data() const { return data_; }

 private:
  Allocator& allocator_;
  std::int64_t bytes_;
  std::byte* data_;
};

}  // namespace tensorkiln::drivers
