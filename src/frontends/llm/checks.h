// What the Python package needs to know of a model before, or beside, loading it.
#pragma once

#include <filesystem>

#include "formats/metadata.h"
#include "tensorkiln/export.h"

namespace tensorkiln::llm {

/// Throws unless a folder with this `config.json` could be loaded.
TENSORKILN_API void check_config(const std::filesystem::path& path);

/// The key-value pairs of a GGUF file.
TENSORKILN_API Metadata gguf_metadata(const std::filesystem::path& path);
/// The same from the start of one, if its architecture and types are supported. Empty if the header is longer
/// than that.
TENSORKILN_API std::optional<Metadata> gguf_metadata_in(std::string_view start);

}  // namespace tensorkiln::llm
