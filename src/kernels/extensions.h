// Loading C++ extensions, and running their code.
#pragma once

#include <string>

#include "base/function_ref.h"
#include "tensorkiln/extension.h"

namespace tensorkiln {

/// Loads the extension at `path`, for the rest of the process, and has it define its contents in `module`.
/// `name` is what errors call it.
TENSORKILN_API void open_extension(const std::string& path, std::string_view name, Module& module);

/// Runs an extension's code, and throws whatever it throws as the matching Error.
TENSORKILN_API void translating_exceptions(FunctionRef<void()> body);

}  // namespace tensorkiln
