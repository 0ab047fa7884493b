// Joining kernels' objects into one flat image that needs no relocation when it is loaded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace tensorkiln::codegen {

struct Image {
  std::vector<std::byte> bytes;        ///< To be placed at a page boundary.
  std::vector<std::uint64_t> entries;  ///< Each object's function.
  /// The C library functions that it calls, and where each one's address is to be written.
  std::map<std::string, std::uint64_t> imports;
};

/// The objects are from `generate`, for one target. They may call the routines by name.
Image link(std::span<const std::string> objects, const std::map<std::string, std::string>& routines = {});

}  // namespace tensorkiln::codegen
