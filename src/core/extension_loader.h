#pragma once

#include <string>

#include "tensorkiln/extension.h"

namespace tensorkiln {

/// Loads the extension at `path`, for the rest of the process, and has it define its contents in `module`.
/// `name` is what errors call it.
TENSORKILN_API void open_extension(const std::string& path, std::string_view name, Module& module);

}  // namespace tensorkiln
