// Writing a file so that it appears whole or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "tensorkiln/export.h"

namespace tensorkiln {

/// Until `commit`, whatever is at the path is untouched. Where the file system allows it the new file has no
/// name until then, so a process that is killed leaves nothing behind. Elsewhere it leaves a hidden file,
/// which the next one in that folder removes.
class TENSORKILN_API AtomicFile {
 public:
  /// A symbolic link is followed, and a file that is replaced passes on its permissions.
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Bytes that are skipped read as zero.
  void write_at(std::uint64_t offset, std::string_view bytes);
  /// Cuts or extends the file to `size` bytes, flushes it to the disk and gives it its name.
  void commit(std::uint64_t size);

 private:
  /// Throws the error in `errno` unless a call succeeded.
  void check(bool succeeded) const;

  std::filesystem::path given_, target_, temporary_;
  int descriptor_ = -1;
};

}  // namespace tensorkiln
