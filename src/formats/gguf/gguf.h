// Reading GGUF files, of versions 2 and 3: typed key-value pairs, a table of tensors, and their elements.
#pragma once

#include "formats/metadata.h"
#include "formats/stored_tensor.h"

namespace tensorkiln::gguf {

struct File {
  Metadata metadata;
  StoredTensors tensors;  ///< Their shapes are row-major, which is the reverse of the file's order.
};

/// The tensors share the file's memory. A type that is not supported is an error that names it.
File read(const Bytes& file);

/// The same from the start of a file, with no data in the tensors. Empty if the header is longer than that.
std::optional<File> read_header(std::string_view start);

}  // namespace tensorkiln::gguf
