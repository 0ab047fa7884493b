#include "expr/index_extremes.h"

#include <algorithm>
#include <vector>

#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

/// A few milliseconds' worth.
constexpr std::int64_t most_points = 1 << 14;

/// A set of the ways in which a value moves as a variable grows.
enum Trend : unsigned { steady = 0, rises = 1, falls = 2, wanders = 3 };

unsigned trend_of(const Dim& x, const Dim& variable);

unsigned trend_of(const AtomPtr& atom, const Dim& variable) {
  if (!depends_on(to_dim(atom), variable)) return steady;
  if (atom->is_leaf()) return rises;
  const bool is_quotient = atom->kind == AtomKind::floordiv;
  if (atom->kind == AtomKind::mod || (is_quotient && (has_variables(atom->b) || range_of(atom->b).low < 0)))
    return wanders;
  return trend_of(atom->a, variable) | trend_of(atom->b, variable);
}

unsigned trend_of(const Dim& x, const Dim& variable) {
  unsigned sum = steady;
  for (const Term& term : terms(x)) {
    unsigned product = steady;
    for (const AtomPtr& factor : term.factors) product |= trend_of(factor, variable);
    const bool may_flip = term.factors.size() > 1 && std::ranges::any_of(term.factors, [](const AtomPtr& f) {
                            return f->range.low < 0;
                          });
    if (product == wanders || (product != steady && may_flip)) return wanders;
    sum |= product == steady || term.coefficient > 0 ? product : wanders ^ product;
  }
  return sum;
}

void add_leaves(const Dim& x, std::vector<Dim>& leaves) {
  for_each_atom(x, [&](const AtomPtr& atom) {
    if (atom->is_leaf() && std::ranges::count(leaves, to_dim(atom)) == 0) leaves.push_back(to_dim(atom));
  });
}

Dim magnitude(const Dim& x) {
  const auto size_of = [](const Dim& value) { return max(value, -value); };
  Dim sum = size_of(constant_term(x));
  for (const Term& term : terms(x)) {
    Dim part = size_of(term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      part = part * (atom->kind == AtomKind::variable ? atom->a
                     : atom->is_leaf()                ? size_of(to_dim(atom))
                                                      : magnitude(atom->a) + magnitude(atom->b));
    }
    sum = sum + part;
  }
  return sum;
}

}  // namespace

std::optional<Dim> extreme_of(const Dim& index, bool greatest) {
  std::vector<Dim> leaves;
  add_leaves(index, leaves);
  Substitution corner;
  for (const Dim& leaf : leaves) {
    if (!has_variables(leaf)) continue;
    const unsigned trend = trend_of(index, leaf);
    if (trend == wanders) return std::nullopt;
    corner.emplace_back(leaf, (trend == rises) == greatest ? extent_of(leaf) - 1 : Dim(0));
  }
  return unless_it_overflows([&] { return std::optional(substitute(index, corner)); });
}

std::optional<Interval> values_taken(const Dim& index, std::span<const Dim> conditions) {
  std::vector<Dim> leaves;
  add_leaves(index, leaves);
  for (const Dim& condition : conditions) add_leaves(condition, leaves);
  struct Digit {
    std::uint64_t id;
    std::int64_t stride, extent;
  };
  std::vector<Digit> digits;
  std::int64_t points = 1;
  for (const Dim& leaf : leaves) {
    if (!has_variables(leaf) || !extent_of(leaf).is_constant()) return std::nullopt;
    const std::int64_t extent = extent_of(leaf).value();
    if (extent > most_points || points * extent > most_points) return std::nullopt;
    digits.push_back({as_atom(leaf)->id, std::exchange(points, points * extent), extent});
  }
  return unless_it_overflows([&] {
    Interval taken{Interval().high, Interval().low};
    for (std::int64_t point = 0; point < points; ++point) {
      const auto value_of = [&](const Atom& variable) {
        const Digit& digit = *std::ranges::find(digits, variable.id, &Digit::id);
        return point / digit.stride % digit.extent;
      };
      if (std::ranges::any_of(conditions, [&](const Dim& c) { return evaluate(c, value_of) == 0; })) continue;
      const std::int64_t value = evaluate(index, value_of);
      taken = {std::min(taken.low, value), std::max(taken.high, value)};
    }
    return std::optional(taken);
  });
}

std::optional<Dim> magnitude_of(const Dim& x) {
  return unless_it_overflows([&] { return std::optional(magnitude(x)); });
}

}  // namespace tensorkiln::expr
