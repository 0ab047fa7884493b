// Files mapped for reading, whose pages can be given back once they have been read.
//
// Another process may write to such a file, or cut it off, at any time. Reading then gives the new bytes, or
// zeros, rather than SIGBUS. Whatever was made of them is worthless, which a `FileWatch` finds out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace tensorkiln {

struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;  ///< Keeps `view` valid.
};

/// Maps a regular file for reading. `expected` is what it should be, for errors: "an ONNX model file".
Bytes map_file(const std::string& path, std::string_view expected);

/// If the range is in such a mapping, takes its pages out of the process's resident memory. They can still be
/// read, from the file again. Any other memory is left alone.
void release_mapped_pages(const void* first, std::int64_t bytes);

class MappedFile;

/// The files that some work has mapped.
class FileWatch {
 public:
  /// Gives what `read` does, which may map files on this thread, and read those of earlier calls. If any has
  /// changed since it was mapped, that is the error, whatever else went wrong.
  template <typename Read>
  auto during(Read read) {
    std::optional<decltype(read())> result;
    run([&] { result.emplace(read()); });
    return std::move(*result);
  }

  /// A watch of just the file that holds this byte, if any does.
  FileWatch only_of(const void* byte) const;
  /// The bytes of each file, in the order in which they were mapped.
  std::vector<std::string_view> contents() const;
  /// A text that another process gets only for the same files, with no write to them in between.
  std::string fingerprint() const;

 private:
  friend Bytes map_file(const std::string& path, std::string_view expected);

  void run(FunctionRef<void()> read);

  std::vector<std::shared_ptr<const MappedFile>> files_;
};

/// While one lives, this thread survives reading a file that was cut off, even if its maker blocked SIGBUS.
class AllowBusErrors {
 public:
  AllowBusErrors() noexcept;
  ~AllowBusErrors();
  AllowBusErrors(const AllowBusErrors&) = delete;
  AllowBusErrors& operator=(const AllowBusErrors&) = delete;

 private:
  bool was_blocked_;
};

}  // namespace tensorkiln
