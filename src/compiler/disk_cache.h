// Bytes kept on disk by key, for any number of processes at once. Nothing that goes wrong with it is an
// error: an entry that is damaged, or that another user could have written, is just not there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "os/cache_folder.h"

namespace tensorkiln::compiler {

class DiskCache {
 public:
  /// The cache of that name under `cache_root`, if it can be had. Past `limit` bytes, the entries that were
  /// used longest ago are removed.
  static std::optional<DiskCache> open(const std::string& name, std::int64_t limit);

  std::optional<std::string> find(std::string_view key) const;
  void add(std::string_view key, std::string_view value) const;

 private:
  DiskCache(PrivateFolder folder, std::int64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  PrivateFolder open_shard(std::uint64_t hash) const;

  PrivateFolder folder_;
  std::int64_t limit_;
};

}  // namespace tensorkiln::compiler
