// Files mapped for reading, whose pages can be given back once they have been read.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tensorkiln {

struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;  ///< Keeps `view` valid.
};

/// Maps a regular file for reading. `expected` is what it should be, for errors: "an ONNX model file".
Bytes map_file(const std::string& path, std::string_view expected);

/// Maps the first `size` bytes of an open file until the result dies. Null, with `errno` set, if that fails.
std::shared_ptr<const void> map_read_only(int descriptor, std::size_t size);

/// If the range is in such a mapping, takes its pages out of the process's resident memory. They can still be
/// read, from the file again. Any other memory is left alone.
void release_mapped_pages(const void* first, std::int64_t bytes);

}  // namespace tensorkiln
