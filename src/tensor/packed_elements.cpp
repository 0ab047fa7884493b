#include "tensor/packed_elements.h"

#include "base/dtype.h"
#include "tensor/deferred.h"

namespace tensorkiln {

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

Bytes stored_elements(const Tensor& tensor) {
  const auto dense = std::make_shared<const Tensor>(materialised(tensor).to(Device()).contiguous());
  const std::string_view elements(static_cast<const char*>(dense->raw_data()), dense->nbytes());
  const int width = bit_width(tensor.dtype());
  if (width >= 8) return {elements, dense};

  const auto packed = std::make_shared<std::string>();
  packed->reserve(packed_size(elements.size(), tensor.dtype()));
  unsigned held = 0;
  int held_bits = 0;
  for (const char element : elements) {
    held |= (static_cast<std::uint8_t>(element) & ((1U << width) - 1)) << held_bits;
    held_bits += width;
    if (held_bits < 8) continue;
    packed->push_back(static_cast<char>(held));
    held >>= 8;
    held_bits -= 8;
  }
  if (held_bits > 0) packed->push_back(static_cast<char>(held));
  return {*packed, packed};
}

Tensor detached(const Tensor& tensor) {
  if (Tensor computed = materialised(tensor); !computed.is_same(tensor)) return computed;
  Tensor copy = tensor.clone();
  if (tensor.is_contiguous()) release_mapped_pages(tensor.raw_data(), tensor.nbytes());
  return copy;
}

}  // namespace tensorkiln
