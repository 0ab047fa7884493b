#include "lower/ranges.h"

#include <algorithm>

#include "base/error.h"
#include "symbolic/dim_terms.h"

namespace tensorkiln::graph {
namespace {

Interval intersection(Interval a, Interval b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }

Interval range_of_atom(const Atom& atom, const Ranges& ranges) {
  if (!atom.is_leaf()) {
    return intersection(atom.range, detail::range_of_operation(atom.kind, range_within(atom.a, ranges),
                                                               range_within(atom.b, ranges)));
  }
  const auto found = atom.kind == AtomKind::size ? ranges.find(atom.name) : ranges.end();
  return found != ranges.end() ? found->second : atom.range;
}

}  // namespace

std::string range_text(Interval range) {
  if (range.high == Interval().high) return fmt::format("at least {}", range.low);
  return range.low == range.high ? std::to_string(range.low) : fmt::format("{} to {}", range.low, range.high);
}

void narrow_ranges(Ranges& ranges, const TensorDesc& input) {
  Ranges narrowed;
  for (const auto& [name, given] : input.ranges) {
    const auto found = ranges.find(name);
    const Interval own{given.low, given.high}, other = found != ranges.end() ? found->second : own;
    if (const Interval both = narrowed[name] = intersection(own, other); both.low > both.high) {
      fail(ErrorKind::value, "the input '{}' limits '{}' to {}, but dims or another input limits it to {}",
           input.name, name, range_text(own), range_text(other));
    }
  }
  for (const auto& [name, range] : narrowed) ranges[name] = range;
}

Ranges input_ranges(std::span<const Input> inputs, Ranges ranges) {
  for (const Input& input : inputs) narrow_ranges(ranges, input.desc);
  return ranges;
}

Interval range_within(const Dim& x, const Ranges& ranges) {
  Interval sum{constant_term(x), constant_term(x)};
  for (const Term& term : terms(x)) {
    Interval part{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) part = detail::multiply(part, range_of_atom(*factor, ranges));
    sum = detail::add(sum, part);
  }
  return sum;
}

void check_guards(std::span<const Guard> guards, const Ranges& ranges) {
  if (ranges.empty()) return;
  for (const Guard& guard : guards) {
    if (const Interval holds = range_within(guard.condition, ranges); holds.low != 0 || holds.high != 0)
      continue;
    std::string limits;
    for (const auto& [name, range] : ranges) {
      if (depends_on(guard.condition, Dim(name)))
        limits += fmt::format("; {} is {}", name, range_text(range));
    }
    fail(guard.kind, "{}{}", to_text(guard.message), limits);
  }
}

void attach_ranges(TensorDesc& desc, const Ranges& ranges) {
  desc.ranges.clear();
  if (ranges.empty()) return;
  constexpr Interval any_size{.low = 0};
  for (auto size = desc.shape.begin(); size != desc.shape.end(); ++size) {
    if (size->is_constant() || std::find(desc.shape.begin(), size, *size) != size) continue;
    const Interval range = intersection(range_within(*size, ranges), any_size),
                   unaided = intersection(range_of(*size), any_size);
    if (range.low <= range.high && (range.low > unaided.low || range.high < unaided.high)) {
      desc.ranges.emplace_back(size->str(), DimRange(range.low, range.high));
    }
  }
}

}  // namespace tensorkiln::graph
