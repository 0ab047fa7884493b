// Selecting elements: the greatest, the distinct, the true and the repeated.
#include <cstring>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "kernels/built_in.h"
#include "kernels/radix_sort.h"

namespace tensorkiln::kernels {
namespace {

using Key = std::uint64_t;

void load_keys(const Argument& x, std::int64_t start, std::int64_t stride, std::span<Key> keys) {
  dispatch_number(x.dtype, [&]<typename T>(T) {
    for (std::int64_t i = 0; i < std::ssize(keys); ++i)
      keys[i] = key_of(load_element<T>(x.data, start + i * stride));
  });
}

/// A key and its position, which breaks ties.
using Entry = std::pair<Key, std::int64_t>;

/// Calls `sort(less)` to order that many things. If they are many, it is given a `less` that also polls.
template <typename Less, typename Sort>
void sorting(std::size_t count, Less less, Sort sort) {
  if (count < 1 << 20) return sort(less);
  Pacer pacer;
  sort([&](const auto& a, const auto& b) {
    pacer.step();
    return less(a, b);
  });
}

void sort_entries(std::vector<Entry>& entries) {
  sorting(entries.size(), std::ranges::less(), [&](auto less) { std::ranges::sort(entries, less); });
}

/// Leaves the `k` least entries, sorted. Candidates gather until there are twice that many, and each cull
/// lowers the bar for the rest, so the time is linear whatever the order of the keys.
void select_least(std::span<const Key> keys, Key flip, std::int64_t k, std::vector<Entry>& chosen) {
  const auto cull = [&] {
    sorting(chosen.size(), std::ranges::less(),
            [&](auto less) { std::ranges::nth_element(chosen, chosen.begin() + k - 1, less); });
    chosen.resize(k);
    return chosen.back().first;
  };
  chosen.clear();
  const std::int64_t size = std::ssize(keys), capacity = std::min(size, 2 * k + 16);
  chosen.reserve(capacity);
  Pacer pacer;
  const auto take = [&](std::int64_t i) {
    pacer.step();
    chosen.emplace_back(keys[i] ^ flip, i);
  };
  for (std::int64_t i = 0; i < capacity; ++i) take(i);
  Key bar = cull();
  for (std::int64_t i = capacity; i < size; ++i) {
    if ((keys[i] ^ flip) >= bar) continue;
    take(i);
    if (std::ssize(chosen) == capacity) bar = cull();
  }
  if (std::ssize(chosen) > k) cull();
  sort_entries(chosen);
}

/// x -> values, positions. The outputs' size on `axis` says how many.
void top_k(Arguments in, Arguments out, const Attributes& attributes) {
  const std::int64_t axis = integer(attributes, "axis"), width = itemsize(in[0].dtype);
  const Key flip = integer(attributes, "largest") != 0 ? ~Key{0} : 0;
  const Lines from(in[0].shape, axis), to(out[0].shape, axis);
  if (to.length == 0) return;
  TK_ASSERT(to.length <= from.length);
  parallel_for(0, from.count, grain_for(from.length + 16 * to.length), [&](auto first, auto last) {
    std::vector<Key> keys(from.length);
    std::vector<Entry> chosen;
    Pacer pacer;
    for (std::int64_t line = first; line < last; ++line) {
      const std::int64_t start = from.start(line);
      load_keys(in[0], start, from.stride, keys);
      select_least(keys, flip, to.length, chosen);
      std::int64_t at = to.start(line);
      for (const auto& [key, position] : chosen) {
        pacer.step();
        std::memcpy(static_cast<char*>(out[0].data) + at * width,
                    static_cast<const char*>(in[0].data) + (start + position * from.stride) * width, width);
        store_element(out[1].data, position, at);
        at += to.stride;
      }
    }
  });
}

/// The positions of the rows of a matrix, in the rows' lexicographic order, with equal ones in their own.
/// Each has a key that only equal rows share.
std::vector<Entry> rank_rows(const Argument& x, bool nans_differ) {
  const std::int64_t count = x.shape[0], width = x.shape[1];
  std::vector<Key> keys(count * width);
  load_keys(x, 0, 1, keys);
  if (nans_differ && is_float(x.dtype)) {
    const Key nan = x.dtype == DType::float32 ? nan_key<float> : nan_key<double>;
    Key seen = 0;
    for (Key& key : keys) key += key == nan ? seen++ : 0;
  }
  std::vector<Entry> order(count);
  for (std::int64_t i = 0; i < count; ++i) order[i] = {width == 0 ? 0 : keys[i * width], i};
  Pacer pacer;
  if (width <= 1) {
    const Tensor scratch = empty({count, sizeof(Entry)}, DType::uint8);
    radix_sort(
        std::span(order), static_cast<Entry*>(scratch.mutable_raw_data()),
        [](const Entry& entry) { return entry.first; }, pacer);
    return order;
  }
  const auto less = [&](const Entry& a, const Entry& b) {
    pacer.step();
    const auto row = [&](const Entry& entry) { return std::span(keys).subspan(entry.second * width, width); };
    return std::ranges::lexicographical_compare(row(a), row(b));
  };
  std::ranges::stable_sort(order, less);
  for (std::int64_t i = 0; i < count; ++i)
    order[i].first = i == 0 ? 0 : order[i - 1].first + (less(order[i - 1], order[i]) ? 1 : 0);
  return order;
}

/// A matrix -> how many distinct rows it has, where each first occurs, which one each row is, and how often
/// each occurs. The second and the last are filled only as far as the first says.
void unique_rows(Arguments in, Arguments out, const Attributes& attributes) {
  const std::vector<Entry> order = rank_rows(in[0], attributes.contains("nans_differ"));
  std::vector<std::span<const Entry>> groups;
  Pacer pacer;
  for (auto first = order.begin(); first != order.end(); pacer.step()) {
    const auto last =
        std::find_if(first, order.end(), [&](const Entry& e) { return e.first != first->first; });
    groups.emplace_back(std::exchange(first, last), last);
  }
  if (integer(attributes, "sorted") == 0) {
    const auto occurs_first = [](std::span<const Entry> a, std::span<const Entry> b) {
      return a[0].second < b[0].second;
    };
    sorting(groups.size(), occurs_first, [&](auto less) { std::ranges::sort(groups, less); });
  }
  store_element<std::int64_t>(out[0].data, std::ssize(groups));
  for (std::int64_t i = 0; i < std::ssize(groups); ++i) {
    pacer.step(std::ssize(groups[i]));
    store_element(out[1].data, groups[i][0].second, i);
    for (const Entry& member : groups[i]) store_element(out[2].data, i, member.second);
    store_element<std::int64_t>(out[3].data, std::ssize(groups[i]), i);
  }
}

/// Bools -> [their rank, how many are true]: the indices of those, in row-major order.
void true_positions(Arguments in, Arguments out, const Attributes&) {
  const std::span shape = in[0].shape;
  const std::int64_t wanted = out[0].shape[1], size = count_of(shape);
  const auto* const mask = static_cast<const std::uint8_t*>(in[0].data);
  if (shape.empty()) return;
  const std::int64_t last = std::ssize(shape) - 1, width = shape[last];
  std::int64_t found = 0;
  for (std::int64_t row = 0; row * width < size; ++row) {
    const std::int64_t first = found;
    // Every position is written, and kept only if it counts: a branch on the mask would be mispredicted.
    for (std::int64_t i = 0; i < width && found < wanted; ++i) {
      store_element(out[0].data, i, last * wanted + found);
      found += mask[row * width + i] != 0 ? 1 : 0;
    }
    for (std::int64_t axis = last - 1, rest = row; axis >= 0 && found > first; rest /= shape[axis--]) {
      const std::int64_t index = rest % shape[axis];
      for (std::int64_t i = first; i < found; ++i) store_element(out[0].data, index, axis * wanted + i);
    }
  }
  TK_ASSERT(found == wanted);
}

/// Counts -> each position, as often as its count says.
void repeat_positions(Arguments in, Arguments out, const Attributes&) {
  const std::int64_t total = out[0].shape[0];
  Pacer pacer;
  for (std::int64_t position = 0, done = 0; position < in[0].shape[0]; ++position) {
    const auto count = load_element<std::int64_t>(in[0].data, position);
    if (count < 0 || count > total - done)
      fail(ErrorKind::value, "an element cannot be repeated {} times", count);
    for (const std::int64_t end = done + count; done < end; ++done)
      store_element(out[0].data, position, done);
    pacer.step(count + 1);
  }
}

}  // namespace

void define_sorting(Define define) {
  define("repeat_positions", repeat_positions);
  define("top_k", top_k);
  define("true_positions", true_positions);
  define("unique_rows", unique_rows);
}

}  // namespace tensorkiln::kernels
