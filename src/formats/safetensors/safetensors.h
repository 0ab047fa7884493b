// Reading safetensors files: the length of a header, that JSON header, and the elements.
#pragma once

#include "formats/stored_tensor.h"

namespace tensorkiln::safetensors {

/// The tensors share the file's memory. Only floats of 16 bits and more are supported.
StoredTensors read(const Bytes& file);

}  // namespace tensorkiln::safetensors
