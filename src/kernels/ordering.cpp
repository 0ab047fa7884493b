// Putting whole lines of a tensor in order, and searching those that are.
#include <array>

#include "kernels/built_in.h"
#include "kernels/radix_sort.h"

namespace tensorkiln::kernels {
namespace {

template <typename Key, typename Position>
struct Ranked {
  Key key;
  Position position;
};

/// The offsets of the elements of one line.
struct Line {
  std::int64_t start, stride;

  std::int64_t operator[](std::int64_t i) const { return start + i * stride; }
};

template <typename Item>
using Step = FunctionRef<void(Line line, std::span<Item> items)>;

/// For each line: `load` makes an item of each element, and `store` is given those in order.
template <typename Item>
void sort_lines(const Lines& lines, Step<Item> load, Step<Item> store) {
  const auto key = [](const Item& item) {
    if constexpr (std::is_integral_v<Item>) {
      return item;
    } else {
      return item.key;
    }
  };
  if (lines.length == 0) return;
  parallel_for(0, lines.count, grain_for(8 * lines.length), [&](auto first, auto last) {
    const Tensor memory = empty({2 * lines.length, sizeof(Item)}, DType::uint8);
    const std::span items(static_cast<Item*>(memory.mutable_raw_data()), lines.length);
    Pacer pacer;
    for (std::int64_t i = first; i < last; ++i, pacer.step(lines.length)) {
      const Line line{lines.start(i), lines.stride};
      load(line, items);
      radix_sort(items, items.data() + items.size(), key, pacer);
      store(line, items);
    }
  });
}

template <typename T>
KeyFor<T> flip_for(const Attributes& attributes) {
  return integer(attributes, "descending") != 0 ? ~KeyFor<T>{0} : 0;
}

template <typename T>
void sort_values(const Lines& lines, const void* x, void* sorted, KeyFor<T> flip) {
  using Key = KeyFor<T>;
  const auto load = [=](Line line, std::span<Key> keys) {
    for (std::int64_t i = 0; i < std::ssize(keys); ++i) keys[i] = key_of(load_element<T>(x, line[i])) ^ flip;
  };
  const auto store = [=](Line line, std::span<Key> keys) {
    for (std::int64_t i = 0; i < std::ssize(keys); ++i)
      store_element(sorted, value_of<T>(keys[i] ^ flip), line[i]);
    if constexpr (std::is_floating_point_v<T>) {
      // A key says neither which zero it stands for nor which NaN.
      for (const Key shared : {key_of(T{0}), nan_key<T>}) {
        std::int64_t place = std::ranges::lower_bound(keys, shared ^ flip) - keys.begin();
        for (std::int64_t i = 0; std::max(i, place) < std::ssize(keys) && keys[place] == (shared ^ flip);
             ++i) {
          const T value = load_element<T>(x, line[i]);
          if (key_of(value) == shared) store_element(sorted, value, line[place++]);
        }
      }
    }
  };
  sort_lines<Key>(lines, load, store);
}

template <typename T, typename Position>
void sort_positions(const Lines& lines, const void* x, void* positions, KeyFor<T> flip) {
  using Item = Ranked<std::common_type_t<KeyFor<T>, Position>, Position>;
  const auto load = [=](Line line, std::span<Item> items) {
    for (std::int64_t i = 0; i < std::ssize(items); ++i)
      items[i] = {key_of(load_element<T>(x, line[i])) ^ flip, static_cast<Position>(i)};
  };
  const auto store = [=](Line line, std::span<Item> items) {
    for (std::int64_t i = 0; i < std::ssize(items); ++i)
      store_element(positions, static_cast<std::int64_t>(items[i].position), line[i]);
  };
  sort_lines<Item>(lines, load, store);
}

/// x -> each line along `axis` in order. Equal elements keep theirs.
void sort(Arguments in, Arguments out, const Attributes& attributes) {
  const Lines lines(in[0].shape, integer(attributes, "axis"));
  dispatch_number(in[0].dtype, [&]<typename T>(T) {
    sort_values<T>(lines, in[0].data, out[0].data, flip_for<T>(attributes));
  });
}

/// x -> the positions of the elements that `sort` gives.
void argsort(Arguments in, Arguments out, const Attributes& attributes) {
  const Lines lines(in[0].shape, integer(attributes, "axis"));
  dispatch_number(in[0].dtype, [&]<typename T>(T) {
    const auto typed =
        lines.length <= UINT32_MAX ? sort_positions<T, KeyFor<T>> : sort_positions<T, std::uint64_t>;
    typed(lines, in[0].data, out[0].data, flip_for<T>(attributes));
  });
}

/// Searches run side by side and without branches, so that their waits for memory overlap.
template <typename T>
void search(Arguments in, void* places, std::int64_t first, std::int64_t last, bool right) {
  constexpr std::int64_t lanes = 16;
  const void *const sorted = in[0].data, *const values = in[1].data;
  const std::int64_t length = in[0].shape.back();
  const std::int64_t in_row = in[0].shape.size() == 1 ? 0 : in[1].shape.back();
  Pacer pacer;
  for (; first < last; first += lanes, pacer.step(lanes * lanes)) {
    const std::int64_t count = std::min(lanes, last - first);
    std::array<KeyFor<T>, lanes> keys;
    std::array<std::int64_t, lanes> starts, at;
    for (std::int64_t i = 0; i < count; ++i) {
      keys[i] = key_of(load_element<T>(values, first + i));
      at[i] = starts[i] = in_row == 0 ? 0 : (first + i) / in_row * length;
    }
    // Each answer is one of the `candidates` places from `at`.
    for (std::int64_t candidates = length + 1; candidates > 1; candidates -= candidates / 2) {
      const std::int64_t half = candidates / 2;
      for (std::int64_t i = 0; i < count; ++i) {
        const KeyFor<T> key = key_of(load_element<T>(sorted, at[i] + half - 1));
        at[i] += half * static_cast<std::int64_t>(right ? key <= keys[i] : key < keys[i]);
      }
    }
    for (std::int64_t i = 0; i < count; ++i) store_element(places, at[i] - starts[i], first + i);
  }
}

/// Sorted rows, and values for each -> how many elements of its row are less than each value, or with `right`
/// not greater. A single row serves values of any shape.
void search_sorted(Arguments in, Arguments out, const Attributes& attributes) {
  const bool right = integer(attributes, "right") != 0;
  parallel_for(0, count_of(in[1].shape), grain_for(16), [&](auto first, auto last) {
    dispatch_number(in[0].dtype, [&]<typename T>(T) { search<T>(in, out[0].data, first, last, right); });
  });
}

template <typename T>
void find_members(Arguments in, void* found) {
  using Key = KeyFor<T>;
  const std::int64_t count = count_of(in[0].shape), size = in[1].shape[0];
  const auto key = [](const Argument& x, std::int64_t i) { return key_of(load_element<T>(x.data, i)); };
  Key low = ~Key{0}, high = 0;
  for (std::int64_t i = 0; i < size; ++i) {
    low = std::min(low, key(in[1], i));
    high = std::max(high, key(in[1], i));
  }
  const auto answer = [&](std::int64_t steps, auto work) { parallel_for(0, count, grain_for(steps), work); };

  constexpr Key most_flags_for_each = 8;
  if (size == 0 || (high - low) / most_flags_for_each < static_cast<std::uint64_t>(count + size)) {
    // A flag for each key in the range, and one for all the others.
    const std::size_t others = size == 0 ? 0 : std::size_t{high - low} + 1;
    std::vector<std::uint8_t> flags(others + 1);
    for (std::int64_t i = 0; i < size; ++i) flags[key(in[1], i) - low] = 1;
    return answer(1, [&](auto first, auto last) {
      for (std::int64_t i = first; i < last; ++i)
        store_element(found, flags[std::min<std::size_t>(key(in[0], i) - low, others)], i);
    });
  }
  const Tensor sorted = empty({size}, dtype_of<T>), places = empty({count}, DType::int64);
  sort_values<T>({in[1].shape, 0}, in[1].data, sorted.mutable_raw_data(), 0);
  std::array<Argument, 2> operands = {in[1], in[0]};
  operands[0].data = sorted.mutable_raw_data();
  auto* const place = places.data<std::int64_t>();
  answer(16, [&](auto first, auto last) {
    search<T>(operands, place, first, last, false);
    for (std::int64_t i = first; i < last; ++i)
      store_element(found, key(operands[0], std::min(place[i], size - 1)) == key(in[0], i), i);
  });
}

/// Values, and a list -> whether each is in the list. All NaNs are equal.
void is_in(Arguments in, Arguments out, const Attributes&) {
  dispatch_number(in[0].dtype, [&]<typename T>(T) { find_members<T>(in, out[0].data); });
}

}  // namespace

void define_ordering(Define define) {
  define("argsort", argsort);
  define("is_in", is_in);
  define("search_sorted", search_sorted);
  define("sort", sort);
}

}  // namespace tensorkiln::kernels
