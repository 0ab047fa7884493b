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
#include <vector>

#include "base/rounding.h"
#include "os/cancellation.h"
#include "tensorkiln/parallel.h"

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

/// With 11 bits, a pass's counts stay in the L1 cache.
inline constexpr int widest_digit = 11;

/// A stable sort by one digit, which is below `digits`. Threads each count and move a stretch of many items.
template <typename Item, typename Digit>
void counting_sort(std::span<const Item> from, Item* to, Digit digit, std::size_t digits, Pacer& pacer) {
  using Places = std::array<std::size_t, 1 << widest_digit>;
  constexpr std::size_t block = 1 << 16;
  const auto count = [=](std::span<const Item> items, Places& places) {
    std::fill_n(places.begin(), digits, 0);
    for (const Item& item : items) ++places[digit(item)];
  };
  const auto accumulate = [=](std::span<Places> stretches) {
    for (std::size_t d = 0, start = 0; d < digits; ++d) {
      for (Places& places : stretches) start += std::exchange(places[d], start);
    }
  };
  const auto move = [=](std::span<const Item> items, Places& places, Pacer& own) {
    for (std::size_t first = 0; first < items.size(); first += block) {
      const std::span some = items.subspan(first, std::min(block, items.size() - first));
      own.step(std::ssize(some));
      for (const Item& item : some) to[places[digit(item)]++] = item;
    }
  };
  if (from.size() < 2 * block) {
    Places places;
    count(from, places);
    accumulate({&places, 1});
    return move(from, places, pacer);
  }
  std::vector<Places> places(std::min<std::size_t>(from.size() / block, get_num_threads()));
  const auto for_each_stretch = [&](auto work) {
    parallel_for(0, std::ssize(places), 1, [&](std::size_t first, std::size_t last) {
      for (std::size_t i = first; i < last; ++i) {
        const std::size_t start = from.size() * i / places.size();
        work(from.subspan(start, from.size() * (i + 1) / places.size() - start), places[i]);
      }
    });
  };
  for_each_stretch(count);
  accumulate(places);
  for_each_stretch([&](std::span<const Item> items, Places& its_places) {
    Pacer own;
    move(items, its_places, own);
  });
}

/// Sorts by the three highest digits in which the keys differ, the least significant first, and then sorts
/// each run that those leave tied. Most 64-bit keys so take three passes. `scratch` is as long as `items`.
template <typename Item, typename KeyOf>
void radix_sort(std::span<Item> items, Item* scratch, KeyOf key_of, Pacer& pacer) {
  constexpr int most_passes = 3;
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
  const int passes = std::min(divide_up(bits, widest), most_passes);
  const int width = std::min(divide_up(bits, passes), widest), left = std::max(bits - passes * width, 0);

  Item *from = items.data(), *to = scratch;
  for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
    const int shift = left + pass * width;
    const std::size_t mask = (std::size_t{1} << width) - 1;
    const auto digit = [=](const Item& item) { return (key_of(item) - low) >> shift & mask; };
    counting_sort<Item>({from, items.size()}, to, digit, mask + 1, pacer);
  }
  if (from != items.data()) std::copy_n(from, items.size(), items.data());

  const auto head = [&](std::size_t i) { return (key_of(items[i]) - low) >> left; };
  for (std::size_t first = 0, last = 1; left > 0 && first < items.size(); first = last++) {
    while (last < items.size() && head(last) == head(first)) ++last;
    if (last - first > 1) radix_sort(items.subspan(first, last - first), scratch, key_of, pacer);
  }
}

}  // namespace tensorkiln::kernels
