// A stable sort by unsigned keys, in linear time. Numbers map to keys that are ordered as they are, so one
// algorithm serves every dtype.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "os/cancellation.h"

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
    // Masks, and not a condition, so that a loop of these is vectorised.
    const Key is_nan = -static_cast<Key>(std::isnan(value));
    return (is_nan & nan_key<T>) | (~is_nan & (bits ^ (-(bits / top_bit<Key>) | top_bit<Key>)));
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

template <typename Item, typename KeyOf>
void insertion_sort(std::span<Item> items, KeyOf key_of) {
  for (std::size_t i = 1; i < items.size(); ++i) {
    const Item item = items[i];
    std::size_t place = i;
    for (; place > 0 && key_of(item) < key_of(items[place - 1]); --place) items[place] = items[place - 1];
    items[place] = item;
  }
}

/// Sorts by the three highest digits in which the keys differ, the least significant first, and then sorts
/// each run that those leave tied. Most 64-bit keys so take three passes. `scratch` is as long as `items`.
template <typename Item, typename KeyOf>
void radix_sort(std::span<Item> items, Item* scratch, KeyOf key_of, Pacer& pacer) {
  // With 11 bits, a pass's counts stay in the L1 cache.
  constexpr int most_passes = 3, widest_digit = 11;
  constexpr std::size_t few = 32;
  if (items.size() <= few) return insertion_sort(items, key_of);

  auto low = key_of(items[0]), high = low;
  for (const Item& item : items) {
    low = std::min(low, key_of(item));
    high = std::max(high, key_of(item));
  }
  if (low == high) return;
  const auto bits = static_cast<int>(std::bit_width(high - low));
  const int widest = std::min(static_cast<int>(std::bit_width(items.size())) - 1, widest_digit);
  const int passes = std::min((bits + widest - 1) / widest, most_passes);
  const int width = std::min((bits + passes - 1) / passes, widest), left = std::max(bits - passes * width, 0);

  Item *from = items.data(), *to = scratch;
  std::array<std::size_t, 1 << widest_digit> places;
  for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
    const int shift = left + pass * width;
    const std::size_t mask = (std::size_t{1} << width) - 1, count = items.size();
    const auto digit = [=](const Item& item) { return (key_of(item) - low) >> shift & mask; };
    std::fill_n(places.begin(), mask + 1, 0);
    for (std::size_t i = 0; i < count; ++i) ++places[digit(from[i])];
    for (std::size_t d = 0, start = 0; d <= mask; ++d) start += std::exchange(places[d], start);
    constexpr std::size_t block = 1 << 16;
    for (std::size_t first = 0; first < count; first += block) {
      const std::size_t last = std::min(first + block, count);
      pacer.step(static_cast<std::int64_t>(last - first));
      for (std::size_t i = first; i < last; ++i) to[places[digit(from[i])]++] = from[i];
    }
  }
  if (from != items.data()) std::copy_n(from, items.size(), items.data());

  const auto head = [&](std::size_t i) { return (key_of(items[i]) - low) >> left; };
  for (std::size_t first = 0, last = 1; left > 0 && first < items.size(); first = last++) {
    while (last < items.size() && head(last) == head(first)) ++last;
    if (last - first > 1) radix_sort(items.subspan(first, last - first), scratch, key_of, pacer);
  }
}

}  // namespace tensorkiln::kernels
