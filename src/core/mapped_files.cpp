#include "core/mapped_files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace tensorkiln {
namespace {

struct Mappings {
  std::mutex mutex;
  std::map<char*, std::size_t, std::greater<>> sizes;  ///< By first byte, descending.
};

/// Never destroyed, since a static tensor may hold a mapping.
Mappings& mappings() {
  static auto* instance = new Mappings;
  return *instance;
}

}  // namespace

std::shared_ptr<const void> map_read_only(int descriptor, std::size_t size) {
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  std::shared_ptr<char> mapping(static_cast<char*>(address), [size](char* start) {
    const std::scoped_lock lock(mappings().mutex);
    mappings().sizes.erase(start);
    munmap(start, size);
  });
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes.emplace(mapping.get(), size);
  return mapping;
}

void release_mapped_pages(const void* first, std::int64_t bytes) {
  const std::scoped_lock lock(mappings().mutex);
  const auto mapping = mappings().sizes.lower_bound(static_cast<const char*>(first));
  if (mapping == mappings().sizes.end()) return;
  const auto& [start, size] = *mapping;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(start);
  if (offset + bytes > size) return;
  const std::size_t into_page = offset % sysconf(_SC_PAGESIZE);
  madvise(start + offset - into_page, into_page + bytes, MADV_DONTNEED);
}

}  // namespace tensorkiln
