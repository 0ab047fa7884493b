#include "base/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tensorkiln {
namespace {

/// Works on the bits, which are ordered as the magnitudes are, since arithmetic on subnormals may be slow.
template <typename Bits>
Magnitudes scan(const std::byte* data, std::int64_t count) {
  constexpr std::uint32_t infinity = 0x7F800000, all_but_sign = 0x7FFFFFFF;
  std::uint32_t least = infinity, below_least_nonzero = infinity - 1, most = 0, any = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    Bits element;
    std::memcpy(&element, data + i * sizeof element, sizeof element);
    const std::uint32_t whole = std::uint32_t{element} << (32 - 8 * sizeof element),
                        bits = whole & all_but_sign;
    any |= whole;
    least = std::min(least, bits);
    below_least_nonzero = std::min(below_least_nonzero, bits - 1);
    most = std::max(most, bits);
  }
  return {std::bit_cast<float>(least), std::bit_cast<float>(below_least_nonzero + 1),
          std::bit_cast<float>(std::min(most, infinity)), any > all_but_sign};
}

}  // namespace

Magnitudes magnitudes_of(const void* data, DType dtype, std::int64_t count) {
  const auto* bytes = static_cast<const std::byte*>(data);
  return dtype == DType::float32 ? scan<std::uint32_t>(bytes, count) : scan<std::uint16_t>(bytes, count);
}

}  // namespace tensorkiln
