// Interval arithmetic on Dims, and proofs of inequalities between them.
#include <algorithm>

#include "symbolic/dim_terms.h"

namespace tensorkiln {
namespace {

constexpr std::int64_t no_low = Interval().low, no_high = Interval().high;

// Bounds are combined in 128 bits, where "no bound" is a value that no sum of real bounds reaches.
using Wide = __int128_t;
constexpr Wide infinity = Wide{1} << 100;

Wide widen_low(std::int64_t low) { return low == no_low ? -infinity : low; }
Wide widen_high(std::int64_t high) { return high == no_high ? infinity : high; }

Interval narrow(Wide low, Wide high) {
  return {static_cast<std::int64_t>(std::clamp<Wide>(low, no_low, no_high - 1)),
          static_cast<std::int64_t>(std::clamp<Wide>(high, no_low + 1, no_high))};
}

Wide multiply_bounds(Wide a, Wide b) {
  if (a == 0 || b == 0) return 0;
  if (a == infinity || a == -infinity || b == infinity || b == -infinity) {
    return (a < 0) == (b < 0) ? infinity : -infinity;
  }
  return a * b;
}

/// For a positive divisor, or a zero one, which gives 0.
Interval range_of_quotient(Interval a, Interval b) {
  const std::int64_t least = std::max<std::int64_t>(b.low, 1), most = std::max<std::int64_t>(b.high, 1);
  const auto divide = [](std::int64_t x, std::int64_t y) {
    return detail::evaluate_operation(AtomKind::floordiv, x, y);
  };
  Interval result;
  if (a.low != no_low) result.low = divide(a.low, a.low < 0 ? least : most);
  if (a.high != no_high) result.high = divide(a.high, a.high < 0 ? most : least);
  if (b.low == 0) result = {std::min<std::int64_t>(result.low, 0), std::max<std::int64_t>(result.high, 0)};
  return result;
}

std::optional<Dim> bound(const Dim& x, bool upper);

std::optional<Dim> bound_of_atom(const AtomPtr& atom, bool upper) {
  if ((atom->leaves & variable_bit) == 0) return to_dim(atom);
  if (upper && atom->kind == AtomKind::variable) return bound(atom->a - 1, true);
  const bool positive_divisor = !has_variables(atom->b) && range_of(atom->b).low >= 0;
  if (atom->kind == AtomKind::floordiv && positive_divisor) {
    if (const auto a = bound(atom->a, upper)) return floordiv(*a, atom->b);
  } else if (upper && atom->kind == AtomKind::mod && positive_divisor && !atom->b.is_constant()) {
    return atom->b - 1;
  } else if (atom->kind == AtomKind::min || atom->kind == AtomKind::max) {
    const auto a = bound(atom->a, upper), b = bound(atom->b, upper);
    if (a && b) return detail::apply_operation(atom->kind, *a, *b);
  }
  const std::int64_t limit = upper ? atom->range.high : atom->range.low;
  if (limit == no_low || limit == no_high) return std::nullopt;
  return limit;
}

/// A bound of `x` that has no variables.
std::optional<Dim> bound(const Dim& x, bool upper) {
  if (!has_variables(x)) return x;
  Dim sum = constant_term(x);
  for (const Term& term : terms(x)) {
    const bool varies = std::ranges::any_of(
        term.factors, [](const AtomPtr& factor) { return (factor->leaves & variable_bit) != 0; });
    Dim part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      // A product grows with each factor only while none is negative.
      if (varies && term.factors.size() > 1 && factor->range.low < 0) return std::nullopt;
      const auto limit = bound_of_atom(factor, upper == (term.coefficient > 0));
      if (!limit) return std::nullopt;
      part = part * *limit;
    }
    sum = sum + part;
  }
  return sum;
}

/// A proof about a large number, such as the open end of a slice, would overflow, and an exception is slow.
bool is_small(const Dim& x) { return has_coefficients_below(x, 1LL << 40); }

/// Removes one min, max or division from `x` at each level of `depth`.
bool prove_non_negative(const Dim& x, int depth) {
  const Interval range = range_of(x);
  if (range.low >= 0) return true;
  if (range.high < 0 || depth == 0 || !is_small(x)) return false;

  for (const Term& term : terms(x)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || atom.is_leaf() || !is_small(atom.a) || !is_small(atom.b)) continue;
    const std::int64_t c = term.coefficient;
    if (c > (1 << 20) || c < -(1 << 20)) continue;
    const Dim rest = x - to_dim(term);
    const auto holds_with = [&](const Dim& value) { return prove_non_negative(rest + value * c, depth - 1); };
    if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
      const bool needs_both = (atom.kind == AtomKind::min) == (c > 0);
      if (needs_both ? holds_with(atom.a) && holds_with(atom.b) : holds_with(atom.a) || holds_with(atom.b)) {
        return true;
      }
      break;
    }
    // Under an index, the divisor is an extent around it, so it is not zero.
    const bool positive = range_of(atom.b).low >= (has_variables(atom.a) ? 0 : 1);
    if (!positive || (atom.b.is_constant() && atom.b.value() > (1 << 20))) continue;
    if (atom.kind == AtomKind::mod) {
      if (holds_with(c > 0 ? Dim(0) : atom.b - 1)) return true;
    } else {
      // a - (b - 1) <= b * (a / b) <= a, and an integer above -1 is not negative.
      const Dim scaled = rest * atom.b + (c > 0 ? atom.a - atom.b + 1 : atom.a) * c;
      if (prove_non_negative(scaled + atom.b - 1, depth - 1)) return true;
    }
    break;
  }
  if (!has_variables(x)) return false;
  const auto least = bound(x, false);
  return least && prove_non_negative(*least, depth - 1);
}

}  // namespace

namespace detail {

Interval add(Interval a, Interval b) {
  return narrow(widen_low(a.low) + widen_low(b.low), widen_high(a.high) + widen_high(b.high));
}

Interval multiply(Interval a, Interval b) {
  const auto [low, high] = std::minmax({multiply_bounds(widen_low(a.low), widen_low(b.low)),
                                        multiply_bounds(widen_low(a.low), widen_high(b.high)),
                                        multiply_bounds(widen_high(a.high), widen_low(b.low)),
                                        multiply_bounds(widen_high(a.high), widen_high(b.high))});
  return narrow(low, high);
}

Interval range_of_operation(AtomKind kind, Interval a, Interval b) {
  if (kind == AtomKind::min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (kind == AtomKind::max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (b.low < 0) return {};
  if (kind == AtomKind::floordiv) return range_of_quotient(a, b);
  const std::int64_t high = b.high == no_high ? no_high : std::max<std::int64_t>(b.high - 1, 0);
  return {0, a.low >= 0 ? std::min(high, a.high) : high};
}

}  // namespace detail

Interval range_of(const Dim& x) {
  const Interval constant{constant_term(x), constant_term(x)};
  return x.is_constant() ? constant : detail::add(detail::DimAccess::terms(x)->range, constant);
}

bool provably_le(const Dim& a, const Dim& b) {
  if (a == b || range_of(a).high <= range_of(b).low) return true;
  return is_small(a) && is_small(b) && unless_it_overflows([&] { return prove_non_negative(b - a, 4); });
}

bool provably_lt(const Dim& a, const Dim& b) {
  return range_of(a).high < range_of(b).low || (is_small(a) && provably_le(a + 1, b));
}

std::optional<Dim> upper_bound(const Dim& x) {
  return unless_it_overflows([&] { return bound(x, true); });
}

}  // namespace tensorkiln
