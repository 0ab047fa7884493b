// The block formats of GGUF.
#pragma once

#include <string_view>

namespace tensorkiln::ops {

struct BlockSize {
  int elements, bytes;
};

/// For a name such as "gguf:q4_0". Any other is an error.
BlockSize block_size_of(std::string_view format);

}  // namespace tensorkiln::ops
