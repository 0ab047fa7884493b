// Where things are kept from one process to the next.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "tensorkiln/export.h"

namespace tensorkiln {

/// The folder of that name under `TENSORKILN_CACHE_DIR`, or else in the user's cache directory, if any.
TENSORKILN_API std::optional<std::filesystem::path> cache_folder(std::string_view name);

}  // namespace tensorkiln
