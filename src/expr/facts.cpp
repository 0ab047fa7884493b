#include "expr/facts.h"

#include <algorithm>
#include <numeric>

#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

/// Enough for an offset into three padded axes.
constexpr int most_facts_in_a_proof = 3;
constexpr int most_steps = 200;

bool is_small(const Dim& x) { return has_coefficients_below(x, 1LL << 31); }

/// x = rest + coefficient * atom.
struct Split {
  Dim rest;
  std::int64_t coefficient;
  AtomPtr atom;

  Dim with(const Dim& value) const { return rest + value * coefficient; }
  bool is_quotient() const { return atom->kind == AtomKind::floordiv; }
  /// For a minimum or a maximum: whether x is the lesser of its values with the two operands.
  bool is_least() const { return (atom->kind == AtomKind::min) == (coefficient > 0); }
  /// A bound on x times the divisor, from a - (b - 1) <= b * (a / b) <= a.
  Dim scaled(bool upper) const {
    return rest * atom->b + (upper == (coefficient > 0) ? atom->a : atom->a - atom->b + 1) * coefficient;
  }
};

/// The first term that is one minimum, maximum or quotient by a positive constant.
std::optional<Split> split(const Dim& x) {
  for (const Term& term : terms(x)) {
    const AtomPtr& atom = term.factors[0];
    if (term.factors.size() > 1 || atom->is_leaf() || atom->kind == AtomKind::mod) continue;
    if (atom->kind == AtomKind::floordiv && (!atom->b.is_constant() || atom->b.value() <= 0)) continue;
    return Split{x - to_dim(term), term.coefficient, atom};
  }
  return std::nullopt;
}

}  // namespace

void Facts::assume(const Dim& non_negative) {
  int budget = 16;
  unless_it_overflows([&] {
    add(non_negative, budget);
    return true;
  });
}

void Facts::enter(const Dim& variable) {
  if (!extent_of(variable).is_constant()) assume(extent_of(variable) - 1 - variable);
}

void Facts::add(const Dim& fact, int& budget) {
  if (--budget < 0 || !is_small(fact) || range_of(fact).low >= 0 || std::ranges::count(facts_, fact) > 0)
    return;
  facts_.push_back(fact);
  for (const Term& term : terms(fact)) {
    // No factor of a product that must be positive is zero.
    const bool is_unsigned =
        std::ranges::all_of(term.factors, [](const AtomPtr& f) { return f->range.low >= 0; });
    if (term.factors.size() == 1 || !is_unsigned || range_of(fact - to_dim(term)).high >= 0) continue;
    for (const AtomPtr& factor : term.factors) add(to_dim(factor) - 1, budget);
  }
  const auto part = split(fact);
  if (!part) return;
  if (part->is_quotient()) return add(part->scaled(true), budget);
  const Dim one = part->with(part->atom->a), other = part->with(part->atom->b);
  if (part->is_least() || provably_lt(other, 0)) add(one, budget);
  if (part->is_least() || provably_lt(one, 0)) add(other, budget);
}

bool Facts::proves(const Dim& x) const {
  return unless_it_overflows([&] {
    // Short proofs first, so that a wrong turn cannot use up the steps.
    int budget = most_steps;
    for (int facts = 1; facts <= most_facts_in_a_proof; ++facts) {
      if (search(x, facts, budget)) return true;
    }
    return false;
  });
}

bool Facts::search(const Dim& x, int facts_left, int& budget) const {
  if (provably_le(0, x)) return true;
  if (facts_left == 0 || --budget < 0 || range_of(x).high < 0 || !is_small(x)) return false;
  if (const auto part = split(x)) {
    const auto holds = [&](const Dim& y) { return search(y, facts_left, budget); };
    const auto holds_with = [&](const Dim& value) { return holds(part->with(value)); };
    // An integer above -1 is not negative.
    if (part->is_quotient() ? holds(part->scaled(false) + part->atom->b - 1)
        : part->is_least()  ? holds_with(part->atom->a) && holds_with(part->atom->b)
                            : holds_with(part->atom->a) || holds_with(part->atom->b)) {
      return true;
    }
  }
  return std::ranges::any_of(facts_,
                             [&](const Dim& fact) { return eliminate_with(fact, x, facts_left, budget); });
}

/// Subtracts a multiple of the fact that cancels a term of `x`, and goes on from what is left.
bool Facts::eliminate_with(const Dim& fact, const Dim& x, int facts_left, int& budget) const {
  if ((leaf_filter(fact) & leaf_filter(x) & ~variable_bit) == 0) return false;
  std::vector<Dim> tried;
  for (const Term& known : terms(fact)) {
    for (const Term& term : terms(x)) {
      if ((known.coefficient > 0) != (term.coefficient > 0)) continue;
      const auto factor = divide_exactly(to_dim(Term{1, term.factors}), to_dim(Term{1, known.factors}));
      if (!factor || range_of(*factor).low < 0) continue;
      const std::int64_t common = std::gcd(known.coefficient, term.coefficient);
      const std::int64_t scale = std::abs(known.coefficient) / common;
      const Dim rest = x * scale + (scale - 1) - fact * *factor * (std::abs(term.coefficient) / common);
      if (std::ranges::count(tried, rest) > 0) continue;
      tried.push_back(rest);
      if (search(rest, facts_left - 1, budget)) return true;
    }
  }
  return false;
}

}  // namespace tensorkiln::expr
