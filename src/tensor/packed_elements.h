// Elements of less than a byte, which ONNX and .kiln files store as one stream of bits, lowest first.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "os/mapped_files.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// The bytes that `count` such elements take.
std::size_t packed_size(std::size_t count, DType dtype);

/// A tensor with a byte for each element. `packed` must have the size that the shape needs.
Tensor unpack_elements(std::string_view packed, std::span<const std::int64_t> shape, DType dtype);

/// A tensor's elements as a .kiln file holds them: row-major, and packed if they are that small.
Bytes stored_elements(const Tensor& tensor);

/// A copy in memory of its own. If the tensor is in a mapped file, those pages are given back.
Tensor detached(const Tensor& tensor);

}  // namespace tensorkiln
