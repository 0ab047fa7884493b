// A tensor in a file of weights.
#pragma once

#include <map>

#include "os/mapped_files.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {

struct StoredTensor {
  std::vector<std::int64_t> shape;
  /// A block format, as `DequantizePacked` names it. Empty for floats.
  std::string format{};
  /// The floats in that shape, or else the bytes, with those of each row along the last axis.
  Tensor data{};

  /// Points `data` at the bytes from `offset` on, and gives their number. They must all be there.
  std::int64_t place(const Bytes& bytes, std::uint64_t offset, DType dtype, std::string_view name);
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// Throws unless the bytes could be a file of the `expected` kind, and says what they seem to be.
void require_file_kind(bool is_right, std::string_view bytes, std::string_view expected);

}  // namespace tensorkiln
