// Bytes kept on disk by key, for any number of processes at once. Nothing that goes wrong with it is an
// error: an entry that is damaged, or cannot be written, is just not there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkiln::compiler {

class DiskCache {
 public:
  /// Past `limit` bytes, the entries that were used longest ago are removed.
  DiskCache(std::filesystem::path folder, std::int64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  /// Only entries that this user or root wrote are believed, since they may hold code.
  std::optional<std::string> find(std::string_view key) const;
  void add(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;
  std::int64_t limit_;
};

}  // namespace tensorkiln::compiler
