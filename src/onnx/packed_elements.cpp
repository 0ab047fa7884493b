#include "onnx/packed_elements.h"

#include "core/dtype.h"
#include "core/mapped_files.h"

namespace tensorkiln::onnx {

std::size_t packed_size(std::size_t count, DType dtype) {
  return count / 8 * bit_width(dtype) + (count % 8 * bit_width(dtype) + 7) / 8;
}

Tensor unpack_elements(std::string_view packed, std::span<const std::int64_t> shape, DType dtype) {
  Tensor tensor = empty(shape, dtype);
  const int width = bit_width(dtype);
  const char* next = packed.data();
  unsigned held = 0;
  int held_bits = 0;
  for (std::uint8_t& element :
       std::span(static_cast<std::uint8_t*>(tensor.mutable_raw_data()), tensor.numel())) {
    if (held_bits < width) {
      held |= static_cast<unsigned>(static_cast<std::uint8_t>(*next++)) << held_bits;
      held_bits += 8;
    }
    element = held & ((1U << width) - 1);
    held >>= width;
    held_bits -= width;
  }
  release_mapped_pages(packed.data(), std::ssize(packed));
  return tensor;
}

}  // namespace tensorkiln::onnx
