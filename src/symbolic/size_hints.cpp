#include "symbolic/size_hints.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace tensorkiln {
namespace {

// Below 4, a product would not pack its operand, which makes some layouts three times as slow on Zen 5.
constexpr std::int64_t least_hint = 4;
// Above 1024, short rows slow down by half, and attention is no longer sure to stay one kernel.
constexpr std::int64_t greatest_hint = 1024;

constinit thread_local const SizeHints* current_hints = nullptr;

std::int64_t hint_of_symbol(const std::string& name) {
  if (current_hints == nullptr) return default_size_hint;
  const auto found = current_hints->find(name);
  return found != current_hints->end() ? found->second : default_size_hint;
}

double estimate(const Dim& x);

double estimate(const Atom& atom) {
  if (atom.kind == AtomKind::variable) return estimate(atom.a) - 1;
  if (atom.is_leaf()) return static_cast<double>(hint_of_symbol(atom.name));
  const double a = estimate(atom.a), b = estimate(atom.b);
  switch (atom.kind) {
    case AtomKind::floordiv: return b == 0 ? 0 : std::floor(a / b);
    case AtomKind::mod: return b == 0 ? 0 : a - b * std::floor(a / b);
    case AtomKind::min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

double estimate(const Dim& x) {
  auto sum = static_cast<double>(constant_term(x));
  for (const Term& term : terms(x)) {
    auto part = static_cast<double>(term.coefficient);
    for (const AtomPtr& factor : term.factors) part *= estimate(*factor);
    sum += part;
  }
  return sum;
}

}  // namespace

std::int64_t choose_size_hint(Interval range, std::optional<std::int64_t> example) {
  // Tiles made for a small size are several times as slow on a large one, while the reverse costs little. So
  // only a range can lower the hint: a small example is often just a convenient one to trace with.
  const std::int64_t likely =
      std::clamp(std::max(example.value_or(0), default_size_hint), range.low, range.high);
  return static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp(likely, least_hint, greatest_hint)));
}

SizeHintScope::SizeHintScope(const SizeHints* hints) : outer_(std::exchange(current_hints, hints)) {}
SizeHintScope::~SizeHintScope() { current_hints = outer_; }
const SizeHints* SizeHintScope::current() { return current_hints; }

std::int64_t size_hint(const Dim& x) {
  if (x.is_constant()) return std::clamp<std::int64_t>(x.value(), -(1LL << 50), 1LL << 50);
  const double value = estimate(upper_bound(x).value_or(x));
  return std::isnan(value) ? 1LL << 50 : static_cast<std::int64_t>(std::clamp(value, -0x1p50, 0x1p50));
}

}  // namespace tensorkiln
