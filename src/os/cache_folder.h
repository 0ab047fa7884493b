// Where things are kept from one process to the next. They are machine code, and tell of the user's models,
// so no other user may write or read them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "os/descriptor.h"
#include "tensorkiln/export.h"

namespace tensorkiln {

/// `TENSORKILN_CACHE_DIR`, or else our folder in the user's cache directory, if there is one.
TENSORKILN_API std::optional<std::filesystem::path> cache_root();

/// An open folder that only this user can enter. Every check is of what was opened, and everything is reached
/// from there, so it does not matter who can rename the folders above it.
class TENSORKILN_API PrivateFolder {
 public:
  /// Opens or makes `name` in `parent`, or `name-UID` if that is another user's or a link. The folders above
  /// it are made private too if they are missing, and are otherwise left as they are.
  PrivateFolder(const std::filesystem::path& parent, const std::string& name);
  PrivateFolder(const PrivateFolder& parent, const std::string& name);

  int descriptor() const { return folder_.number(); }
  /// Whether others could write to it until it was opened. They may have moved or replaced its entries.
  bool was_exposed() const { return was_exposed_; }

  /// The contents of a regular file that no other user can have written, unless they are larger than `limit`.
  /// It counts as a use of the file.
  std::optional<std::string> read(const std::string& name, std::int64_t limit = INT64_MAX) const;
  /// Replaces whatever has that name, in one step. It is not flushed to the disk.
  void write(const std::string& name, std::string_view bytes) const;
  /// Removes the files that were used longest ago, until the rest take at most `limit` bytes.
  void trim(std::int64_t limit) const;

 private:
  void open_in(int parent, const std::string& name);
  bool try_to_open(int parent, const std::string& name);

  Descriptor folder_;
  bool was_exposed_ = false;
};

}  // namespace tensorkiln
