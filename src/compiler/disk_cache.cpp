#include "compiler/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <ctime>
#include <tuple>
#include <vector>

#include "core/atomic_file.h"
#include "core/error.h"

namespace tensorkiln::compiler {
namespace {

namespace fs = std::filesystem;

/// Each has an equal part of the limit, so that adding an entry looks at few files.
constexpr int shards = 64;
constexpr std::int64_t block_bytes = 4096;
/// An entry's time of last use is rewritten no more often than this.
constexpr std::time_t seconds_between_touches = 3600;

/// It covers the key, so an entry under another's name is refused too.
std::string checksum(std::string_view key, std::string_view value) {
  return fmt::format("{:016x}",
                     XXH3_64bits_withSeed(value.data(), value.size(), XXH3_64bits(key.data(), key.size())));
}

void trim(const fs::path& shard, std::int64_t limit) {
  std::vector<std::tuple<std::time_t, long, std::int64_t, fs::path>> entries;
  std::int64_t total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(shard)) {
    struct stat status{};
    if (lstat(entry.path().c_str(), &status) != 0) continue;
    const std::int64_t bytes = (status.st_size + block_bytes - 1) / block_bytes * block_bytes;
    entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, bytes, entry.path());
    total += bytes;
  }
  std::ranges::sort(entries);
  for (const auto& [seconds, nanoseconds, bytes, path] : entries) {
    if (total <= limit) break;
    unlink(path.c_str());
    total -= bytes;
  }
}

}  // namespace

fs::path DiskCache::path_of(std::string_view key) const {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return folder_ / fmt::format("{:02x}/{:016x}{:016x}", hash.low64 % shards, hash.high64, hash.low64);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const int file = open(path_of(key).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  struct stat status{};
  std::string bytes;
  if (fstat(file, &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
      status.st_size <= limit_ / shards) {
    bytes.resize(status.st_size);
    if (read(file, bytes.data(), bytes.size()) != status.st_size) bytes.clear();
    if (std::time(nullptr) - status.st_mtime > seconds_between_touches) futimens(file, nullptr);
  }
  close(file);
  constexpr std::size_t digits = 16;
  if (bytes.size() < digits || !bytes.starts_with(checksum(key, std::string_view(bytes).substr(digits))))
    return std::nullopt;
  return bytes.substr(digits);
}

void DiskCache::add(std::string_view key, std::string_view value) const {
  const fs::path path = path_of(key);
  const std::string bytes = checksum(key, value).append(value);
  try {
    fs::create_directories(path.parent_path());
    // A link left in the entry's place must not send the write elsewhere.
    if (fs::is_symlink(path)) fs::remove(path);
    AtomicFile file(path);
    file.write_at(0, bytes);
    file.commit_without_flushing();
    trim(path.parent_path(), limit_ / shards);
  } catch (const std::runtime_error&) {
    return;  // The disk is full or read-only, say.
  }
}

}  // namespace tensorkiln::compiler
