#include "compiler/disk_cache.h"

#include <xxhash.h>

#include "base/error.h"

namespace tensorkiln::compiler {
namespace {

/// Each has an equal part of the limit, so that adding an entry looks at few files.
constexpr int shards = 64;

/// It covers the key, so an entry under another's name is refused too.
std::string checksum(std::string_view key, std::string_view value) {
  return fmt::format("{:016x}",
                     XXH3_64bits_withSeed(value.data(), value.size(), XXH3_64bits(key.data(), key.size())));
}

std::string name_of(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

}  // namespace

std::optional<DiskCache> DiskCache::open(const std::string& name, std::int64_t limit) try {
  const auto root = cache_root();
  if (!root) return std::nullopt;
  DiskCache cache(PrivateFolder(*root, name), limit);
  for (int shard = 0; cache.folder_.was_exposed() && shard < shards; ++shard) cache.open_shard(shard).trim(0);
  return cache;
} catch (const Error&) {
  return std::nullopt;
}

PrivateFolder DiskCache::open_shard(std::uint64_t hash) const {
  PrivateFolder shard(folder_, fmt::format("{:02x}", hash % shards));
  if (shard.was_exposed()) shard.trim(0);
  return shard;
}

std::optional<std::string> DiskCache::find(std::string_view key) const try {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  const std::string bytes = open_shard(hash.low64).read(name_of(hash), limit_ / shards).value_or("");
  constexpr std::size_t digits = 16;
  if (bytes.size() < digits || !bytes.starts_with(checksum(key, std::string_view(bytes).substr(digits))))
    return std::nullopt;
  return bytes.substr(digits);
} catch (const Error&) {
  return std::nullopt;
}

void DiskCache::add(std::string_view key, std::string_view value) const try {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  const PrivateFolder shard = open_shard(hash.low64);
  shard.write(name_of(hash), checksum(key, value).append(value));
  shard.trim(limit_ / shards);
} catch (const Error&) {
  return;  // The disk is full or read-only, say.
}

}  // namespace tensorkiln::compiler
