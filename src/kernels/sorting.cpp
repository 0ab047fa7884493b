// Selecting elements: the greatest, the distinct, the true and the repeated.
#include <array>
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

/// Keeps the `k` least of the entries that it is offered, in the order of their positions. Candidates gather
/// until there are twice that many, and each cull lowers the bar for the rest, so the time is linear whatever
/// the order of the keys.
class Selection {
 public:
  void restart(std::int64_t k) {
    k_ = k;
    chosen_.clear();
  }

  /// Gives the greatest key that may still be wanted, from that which it gave last.
  template <typename Narrow>
  Narrow offer(Narrow key, std::int64_t position, Narrow bar) {
    if (k_ > few) {
      chosen_.emplace_back(key, position);
      return std::ssize(chosen_) < 2 * k_ ? bar : below<Narrow>(cull());
    }
    if (std::ssize(chosen_) < k_) {
      chosen_.emplace_back();
    } else if (key >= chosen_.back().first) {
      return bar;
    }
    auto place = chosen_.end() - 1;
    for (; place != chosen_.begin() && key < place[-1].first; --place) *place = place[-1];
    *place = {key, position};
    return std::ssize(chosen_) < k_ ? bar : below<Narrow>(chosen_.back().first);
  }

  std::span<const Entry> sorted() {
    if (std::ssize(chosen_) > k_) cull();
    if (k_ > few) sort_entries(chosen_);
    return chosen_;
  }

 private:
  /// So many are kept in order, which gives the lowest bar.
  static constexpr std::int64_t few = 16;

  template <typename Narrow>
  static Narrow below(Key key) {
    return static_cast<Narrow>(std::max<Key>(key, 1) - 1);
  }

  Key cull() {
    sorting(chosen_.size(), std::ranges::less(),
            [&](auto less) { std::ranges::nth_element(chosen_, chosen_.begin() + k_ - 1, less); });
    chosen_.resize(k_);
    return chosen_.back().first;
  }

  std::int64_t k_ = 0;
  std::vector<Entry> chosen_;
};

/// Neighbours in memory are tested together, in vectors, and most then need no branch of their own. They
/// belong to one line, or if lines are strided, each to its own.
constexpr std::int64_t neighbours = 16;

template <typename T>
void select_from(const Lines& lines, const void* x, std::int64_t start, std::span<Selection> selections,
                 KeyFor<T> flip) {
  const bool across = lines.stride > 1;
  std::array<KeyFor<T>, neighbours> keys{}, bars;
  bars.fill(~KeyFor<T>{0});
  Pacer pacer;
  for (std::int64_t at = 0; at < lines.length; at += across ? 1 : neighbours, pacer.step(neighbours)) {
    const std::int64_t count = across ? std::ssize(selections) : std::min(neighbours, lines.length - at);
    const auto test = [&](std::int64_t tested) {
      KeyFor<T> any = 0;
      for (std::int64_t i = 0; i < tested; ++i) {
        keys[i] = key_of(load_element<T>(x, start + at * lines.stride + i)) ^ flip;
        any |= keys[i] <= bars[i] ? 1 : 0;
      }
      return any != 0;
    };
    if (count == neighbours ? !test(neighbours) : !test(count)) continue;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t line = across ? i : 0;
      if (keys[i] <= bars[line])
        bars[line] = selections[line].offer(keys[i], across ? at : at + i, bars[line]);
    }
    if (!across) bars.fill(KeyFor<T>{bars[0]});
  }
}

/// x -> values, positions. The outputs' size on `axis` says how many.
void top_k(Arguments in, Arguments out, const Attributes& attributes) {
  const std::int64_t axis = integer(attributes, "axis"), width = itemsize(in[0].dtype);
  const Key flip = integer(attributes, "largest") != 0 ? ~Key{0} : 0;
  const Lines from(in[0].shape, axis), to(out[0].shape, axis);
  if (to.length == 0) return;
  TK_ASSERT(to.length <= from.length);
  const std::int64_t together = std::min(from.stride, neighbours);
  const std::int64_t grain = std::max(together, grain_for(from.length + 16 * to.length));
  parallel_for(0, from.count, grain, [&](auto first, auto last) {
    std::vector<Selection> selections(together);
    Pacer pacer;
    for (std::int64_t line = first; line < last;) {
      const auto some =
          std::span(selections).first(std::min({together, last - line, from.stride - line % from.stride}));
      for (Selection& selection : some) selection.restart(to.length);
      dispatch_number(in[0].dtype, [&]<typename T>(T) {
        select_from<T>(from, in[0].data, from.start(line), some, static_cast<KeyFor<T>>(flip));
      });
      for (Selection& selection : some) {
        const std::int64_t start = from.start(line);
        std::int64_t at = to.start(line++);
        pacer.step(from.length);
        for (const auto& [key, position] : selection.sorted()) {
          std::memcpy(static_cast<char*>(out[0].data) + at * width,
                      static_cast<const char*>(in[0].data) + (start + position * from.stride) * width, width);
          store_element(out[1].data, position, at);
          at += to.stride;
        }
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
