#include "os/host_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/rounding.h"
#include "os/fork.h"

namespace tensorkiln {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;
// Below this, malloc recycles well enough, and mappings would be too many.
constexpr std::size_t smallest_mapped = std::size_t{256} << 10;

std::size_t mapped_size(std::size_t bytes) { return round_up(bytes, getpagesize()); }

/// Starts on a huge page, so that only the tail needs small ones.
void* map(std::size_t size) {
  const std::size_t slack = size >= huge_page ? huge_page : 0;
  void* mapping = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(mapping) % huge_page;
  char* start = static_cast<char*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(start + size, slack - lead);
  madvise(start, size, MADV_HUGEPAGE);
  return start;
}

constinit std::mutex cache_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork(cache_mutex);

/// Freed blocks, oldest first.
///
/// A request of a new size first unmaps as many cached bytes as it maps, so one-off buffers, such as those of
/// loading a model, do not raise the peak. If the size was itself unmapped lately, the program is cycling
/// through sizes, and the cache is allowed to grow.
class BlockCache {
 public:
  BlockCache() { blocks_.reserve(host_cache_limit / smallest_mapped); }

  void* take(std::size_t size) {
    const std::lock_guard lock(cache_mutex);
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                    [&](const Block& block) { return block.size == size; });
    if (found == blocks_.rend()) {
      if (std::count(evicted_.begin(), evicted_.end(), size) == 0) shrink_to(bytes_ - std::min(bytes_, size));
      return nullptr;
    }
    void* data = found->data;
    blocks_.erase(std::next(found).base());
    bytes_ -= size;
    return data;
  }

  void give(void* data, std::size_t size) noexcept {
    const std::lock_guard lock(cache_mutex);
    shrink_to(host_cache_limit - size);
    blocks_.push_back({data, size});
    bytes_ += size;
  }

  void clear() noexcept {
    const std::lock_guard lock(cache_mutex);
    shrink_to(0);
    evicted_.fill(0);
  }

  std::size_t bytes() noexcept {
    const std::lock_guard lock(cache_mutex);
    return bytes_;
  }

 private:
  struct Block {
    void* data;
    std::size_t size;
  };

  void shrink_to(std::size_t limit) noexcept {
    auto block = blocks_.begin();
    for (; bytes_ > limit; ++block) {
      munmap(block->data, block->size);
      bytes_ -= block->size;
      evicted_[evictions_++ % evicted_.size()] = block->size;
    }
    blocks_.erase(blocks_.begin(), block);
  }

  std::vector<Block> blocks_;
  std::size_t bytes_ = 0;
  std::array<std::size_t, 32> evicted_{};
  std::size_t evictions_ = 0;
};

BlockCache& cache() {
  return lazy([] { return new BlockCache; });
}

/// `aligned_alloc` bypasses the thread's cache of blocks, and takes three times as long as this. The byte
/// before the result holds its distance from the start of the block.
void* allocate_aligned(std::size_t bytes) {
  constexpr std::size_t alignment = 64;
  const std::size_t size = round_up(bytes, alignment);
  auto* const block = static_cast<unsigned char*>(std::malloc(size + alignment));
  if (block == nullptr) return nullptr;
  const std::size_t lead = alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
  block[lead - 1] = static_cast<unsigned char>(lead);
  ASAN_POISON_MEMORY_REGION(block + lead + size, alignment - lead);
  return block + lead;
}

void* try_allocate(std::size_t bytes) {
  if (bytes < smallest_mapped) return allocate_aligned(bytes);
  void* recycled = cache().take(mapped_size(bytes));
  return recycled != nullptr ? recycled : map(mapped_size(bytes));
}

}  // namespace

void* allocate_host(std::size_t bytes) {
  if (void* data = try_allocate(bytes)) return data;
  empty_host_cache();
  if (void* data = try_allocate(bytes)) return data;
  fail(ErrorKind::memory, "out of memory: cannot allocate {} bytes on cpu", bytes);
}

void free_host(void* data, std::size_t bytes) noexcept {
  if (bytes < smallest_mapped) {
    auto* const aligned = static_cast<unsigned char*>(data);
    std::free(aligned - aligned[-1]);
  } else if (bytes > host_cache_limit) {
    munmap(data, mapped_size(bytes));
  } else {
    cache().give(data, mapped_size(bytes));
  }
}

void empty_host_cache() noexcept { cache().clear(); }
std::size_t cached_host_bytes() noexcept { return cache().bytes(); }

}  // namespace tensorkiln
