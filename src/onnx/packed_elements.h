// Elements of less than a byte, which ONNX stores as one stream of bits, lowest first.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkiln/tensor.h"

namespace tensorkiln::onnx {

/// The bytes that `count` such elements take.
std::size_t packed_size(std::size_t count, DType dtype);

/// A tensor with a byte for each element. `packed` must have the size that the shape needs.
Tensor unpack_elements(std::string_view packed, std::span<const std::int64_t> shape, DType dtype);

}  // namespace tensorkiln::onnx
