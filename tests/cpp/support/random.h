// Seeded randomness that is the same with every standard library.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iterator>

namespace tensorkiln::support {

/// SplitMix64.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t x = state_ += 0x9e3779b97f4a7c15ULL;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
  }
  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  std::size_t below(std::size_t count) { return bits() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }

  template <typename Items>
  auto pick(const Items& items) {
    return items[below(std::size(items))];
  }
  template <typename T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }

 private:
  std::uint64_t state_;
};

/// The seeds of a randomised test: `usual` of them from 0, or `TENSORKILN_TEST_SEEDS=FIRST[:COUNT]`.
struct Seeds {
  explicit Seeds(std::uint64_t usual) : end(usual) {
    const char* text = std::getenv("TENSORKILN_TEST_SEEDS");
    if (text == nullptr) return;
    char* rest = nullptr;
    first = std::strtoull(text, &rest, 10);
    end = first + (*rest == ':' ? std::strtoull(rest + 1, nullptr, 10) : 1);
  }

  std::uint64_t first = 0, end;
};

}  // namespace tensorkiln::support
