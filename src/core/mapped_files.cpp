#include "core/mapped_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>

#include "core/error.h"
#include "core/fork.h"

namespace tensorkiln {
namespace {

constinit std::mutex mappings_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork<mappings_mutex>();

/// The size of each, by its first byte, descending. Never destroyed, since a static tensor may hold a
/// mapping.
auto& mappings() {
  static auto* sizes = new std::map<char*, std::size_t, std::greater<>>;
  return *sizes;
}

[[noreturn]] void fail_to_read(const std::string& path, std::string_view expected, int code) {
  if (code == ENOENT || code == ENOTDIR) {
    fail(ErrorKind::file_not_found, "'{}' does not exist; expected {}", path, expected);
  }
  fail(code == ENOMEM ? ErrorKind::memory : ErrorKind::io, "cannot read '{}', expected to be {}: {}", path,
       expected, std::generic_category().message(code));
}

struct Descriptor {
  int number;
  ~Descriptor() { close(number); }
};

}  // namespace

std::shared_ptr<const void> map_read_only(int descriptor, std::size_t size) {
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  std::shared_ptr<char> mapping(static_cast<char*>(address), [size](char* start) {
    const std::scoped_lock lock(mappings_mutex);
    mappings().erase(start);
    munmap(start, size);
  });
  const std::scoped_lock lock(mappings_mutex);
  mappings().emplace(mapping.get(), size);
  return mapping;
}

Bytes map_file(const std::string& path, std::string_view expected) {
  if (path.find('\0') != std::string::npos)
    fail(ErrorKind::value, "the path of {} has a null byte", expected);
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (number < 0) fail_to_read(path, expected, errno);
  const Descriptor file{number};
  struct stat status{};
  if (fstat(file.number, &status) != 0) fail_to_read(path, expected, errno);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::value, "'{}' is {}; expected {}", path,
         S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device", expected);
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  const std::shared_ptr<const void> mapping = map_read_only(file.number, size);
  if (!mapping) fail_to_read(path, expected, errno);
  return {{static_cast<const char*>(mapping.get()), size}, mapping};
}

void release_mapped_pages(const void* first, std::int64_t bytes) {
  const std::scoped_lock lock(mappings_mutex);
  const auto mapping = mappings().lower_bound(static_cast<const char*>(first));
  if (mapping == mappings().end()) return;
  const auto& [start, size] = *mapping;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(start);
  if (offset + bytes > size) return;
  const std::size_t into_page = offset % sysconf(_SC_PAGESIZE);
  madvise(start + offset - into_page, into_page + bytes, MADV_DONTNEED);
}

}  // namespace tensorkiln
