// Numbers as unsigned keys that are ordered as they are, so that one algorithm serves every dtype.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tensorkiln::kernels {

template <typename T>
using KeyFor = std::conditional_t<sizeof(T) <= 4, std::uint32_t, std::uint64_t>;

template <typename Key>
inline constexpr Key top_bit = Key{1} << (8 * sizeof(Key) - 1);

/// Just above that of infinity.
template <std::floating_point T>
inline constexpr KeyFor<T> nan_key =
    (std::bit_cast<KeyFor<T>>(std::numeric_limits<T>::infinity()) | top_bit<KeyFor<T>>)+1;

/// The two zeros are equal, and so are all NaNs, which come last.
template <typename T, typename Key = KeyFor<T>>
Key key_of(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(value + T{0});
    return std::isnan(value) ? nan_key<T> : bits ^ (-(bits / top_bit<Key>) | top_bit<Key>);
  } else {
    return std::is_signed_v<T> ? static_cast<Key>(std::int64_t{0} + value) ^ top_bit<Key>
                               : static_cast<Key>(value);
  }
}

/// A number that has that key.
template <typename T, typename Key = KeyFor<T>>
T value_of(KeyFor<T> key) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(key ^ ((key / top_bit<Key> - 1) | top_bit<Key>));
  } else {
    return static_cast<T>(std::is_signed_v<T> ? key ^ top_bit<Key> : key);
  }
}

}  // namespace tensorkiln::kernels
