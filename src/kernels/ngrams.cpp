// Counting the n-grams of a vocabulary in rows of tokens.
#include <compare>
#include <cstring>

#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

/// Rows of int64 in lexicographic order: the tokens of an n-gram, and then the counter that it adds to.
class Vocabulary {
 public:
  explicit Vocabulary(const Argument& table) : table_(table), length_(table.shape[1] - 1) {}

  std::int64_t length() const { return length_; }

  /// The counter of the n-gram whose tokens are `step` apart from `tokens[start]`, or -1.
  std::int64_t find(const void* tokens, std::int64_t start, std::int64_t step) const {
    const auto order = [&](std::int64_t row) {
      for (std::int64_t k = 0; k < length_; ++k) {
        const auto result = at(row, k) <=> load_element<std::int64_t>(tokens, start + k * step);
        if (std::is_neq(result)) return result;
      }
      return std::strong_ordering::equal;
    };
    for (std::int64_t low = 0, high = table_.shape[0]; low < high;) {
      const std::int64_t middle = std::midpoint(low, high);
      const auto result = order(middle);
      if (std::is_eq(result)) return at(middle, length_);
      std::is_lt(result) ? low = middle + 1 : high = middle;
    }
    return -1;
  }

 private:
  std::int64_t at(std::int64_t row, std::int64_t k) const {
    return load_element<std::int64_t>(table_.data, row * (length_ + 1) + k);
  }

  Argument table_;
  std::int64_t length_;
};

/// Int64 tokens [..., n], and a vocabulary for each length -> int64 counts [..., counters].
void count_ngrams(Arguments in, Arguments out, const Attributes& attributes) {
  const std::int64_t length = in[0].shape.back(), counters = out[0].shape.back();
  const std::int64_t skips = std::min(integer(attributes, "max_skip_count"), length);
  const auto count_row = [&](std::int64_t row) {
    void* const counts = static_cast<char*>(out[0].data) + row * counters * sizeof(std::int64_t);
    std::memset(counts, 0, counters * sizeof(std::int64_t));
    for (const Argument& table : in.subspan(1)) {
      const Vocabulary vocabulary(table);
      Pacer pacer;
      for (std::int64_t step = 1; step <= (vocabulary.length() == 1 ? 1 : skips + 1); ++step) {
        for (std::int64_t start = 0; start + (vocabulary.length() - 1) * step < length; ++start) {
          pacer.step();
          const std::int64_t counter = vocabulary.find(in[0].data, row * length + start, step);
          if (counter >= 0) store_element(counts, load_element<std::int64_t>(counts, counter) + 1, counter);
        }
      }
    }
  };
  parallel_for(0, count_of(out[0].shape) / counters, grain_for(32 * length + counters),
               [&](auto first, auto last) {
                 for (std::int64_t row = first; row < last; ++row) count_row(row);
               });
}

}  // namespace

void define_ngrams(Define define) { define("count_ngrams", count_ngrams); }

}  // namespace tensorkiln::kernels
