#include "devices/allocator.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "os/host_memory.h"

namespace tensorkiln::drivers {
namespace {

constexpr std::int64_t smallest_step = 512, largest_step = std::int64_t{2} << 20;

/// Sixteen sizes to each doubling, so that a size that creeps up still finds a block, and little is wasted.
std::int64_t block_size(std::int64_t bytes) {
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  const std::int64_t step = std::clamp(power / 16, smallest_step, largest_step);
  return std::max<std::int64_t>((bytes + step - 1) / step, 1) * step;
}

double in_mebibytes(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

// A CPU's OpenCL device shares its memory with everything else on the machine.
Allocator::Allocator(Driver& driver, const DeviceInfo& info, std::string device)
    : driver_(driver),
      device_(std::move(device)),
      capacity_(info.memory_bytes),
      cache_limit_(info.is_gpu ? capacity_ / 4 : static_cast<std::int64_t>(host_cache_limit)) {}

std::byte* Allocator::allocate(std::int64_t bytes) {
  if (bytes <= capacity_) {
    const std::int64_t size = block_size(bytes);
    if (std::byte* const block = take_idle(size)) return block;
    if (std::byte* const block = take_new(size)) return block;
    empty_cache();
    if (std::byte* const block = take_new(size)) return block;
  }
  const std::int64_t largest = driver_.largest_block();
  fail(ErrorKind::memory,
       "out of memory on {}: cannot allocate {} bytes ({:.1f} MiB); it has {:.0f} MiB, of which Tensorkiln "
       "is using {:.1f}{}",
       device_, bytes, in_mebibytes(bytes), in_mebibytes(capacity_), in_mebibytes(usage().used),
       bytes > largest
           ? fmt::format(", and its driver allows {:.0f} MiB in one buffer", in_mebibytes(largest))
           : "");
}

std::byte* Allocator::take_idle(std::int64_t size) {
  const std::lock_guard lock(mutex_);
  const auto [first, last] = by_size_.equal_range(size);
  if (first == last) return nullptr;
  // The newest, which may still be in the device's cache.
  const auto entry = std::prev(last);
  std::byte* const block = entry->second->block;
  idle_.erase(entry->second);
  by_size_.erase(entry);
  usage_.cached -= size;
  usage_.used += size;
  return block;
}

std::byte* Allocator::take_new(std::int64_t size) {
  const std::lock_guard lock(mutex_);
  // OpenCL promises any amount, and fails later, when a kernel touches it.
  if (size > capacity_ - usage_.used - usage_.cached) return nullptr;
  std::byte* const block = driver_.allocate(size);
  if (block != nullptr) usage_.used += size;
  return block;
}

void Allocator::free(std::byte* block, std::int64_t bytes) noexcept {
  const std::int64_t size = block_size(bytes);
  std::unique_lock lock(mutex_);
  usage_.used -= size;
  if (size > cache_limit_) {
    lock.unlock();
    return driver_.free(block);
  }
  by_size_.emplace(size, idle_.insert(idle_.end(), {block, size}));
  usage_.cached += size;
  if (usage_.cached <= cache_limit_) return;
  lock.unlock();
  trim(cache_limit_);
}

void Allocator::empty_cache() noexcept { trim(0); }

void Allocator::trim(std::int64_t bytes) noexcept {
  std::list<Idle> dropped;
  {
    const std::lock_guard lock(mutex_);
    while (usage_.cached > bytes) {
      // Entries of one size are in the order that they were added.
      by_size_.erase(by_size_.lower_bound(idle_.front().size));
      usage_.cached -= idle_.front().size;
      dropped.splice(dropped.end(), idle_, idle_.begin());
    }
  }
  for (const Idle& idle : dropped) driver_.free(idle.block);
}

Allocator::Usage Allocator::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace tensorkiln::drivers
