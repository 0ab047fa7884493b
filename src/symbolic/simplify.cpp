// Simplification of floordiv, mod, min and max, and of the row-major indexing that is built on them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "symbolic/dim_terms.h"

namespace tensorkiln {
namespace {

using detail::make_operation;
using detail::make_polynomial;

/// x = quotient * divisor + rest.
struct Division {
  Dim quotient, rest;
};

std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (divisor.coefficient == -1 || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  Term result{term.coefficient / divisor.coefficient, term.factors};
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find_if(
        result.factors, [&](const AtomPtr& candidate) { return detail::compare(*candidate, *factor) == 0; });
    if (found == result.factors.end()) return std::nullopt;
    result.factors.erase(found);
  }
  return result;
}

/// Moves into the quotient each term of `x` that the divisor, a single term, goes into.
Division divide_by_term(const Dim& x, const Term& divisor) {
  std::vector<Term> quotient, rest;
  for (const Term& term : terms(x)) {
    if (auto part = divide_term(term, divisor)) {
      quotient.push_back(std::move(*part));
    } else {
      rest.push_back(term);
    }
  }
  std::int64_t whole = 0, left = constant_term(x);
  if (divisor.factors.empty()) {
    whole = detail::evaluate_operation(AtomKind::floordiv, left, divisor.coefficient);
    left = detail::evaluate_operation(AtomKind::mod, left, divisor.coefficient);
  }
  return {make_polynomial(whole, std::move(quotient)), make_polynomial(left, std::move(rest))};
}

Division divide(const Dim& x, const Dim& divisor) {
  if (divisor.is_constant()) return divide_by_term(x, {divisor.value(), {}});
  const auto parts = terms(divisor);
  if (parts.size() == 1 && constant_term(divisor) == 0) return divide_by_term(x, parts[0]);

  // Long division on a term of the highest degree, kept only if it shortens what is left.
  const Term& leading = *std::ranges::max_element(parts, {}, [](const Term& t) { return t.factors.size(); });
  Division result{0, x};
  for (int round = 0; round < 4; ++round) {
    const Dim step = divide_by_term(result.rest, leading).quotient;
    if (step == 0) break;
    result = {result.quotient + step, result.rest - step * divisor};
  }
  return terms(result.rest).size() < terms(x).size() ? result : Division{0, x};
}

bool within(const Dim& x, const Dim& extent) { return provably_le(0, x) && provably_lt(x, extent); }

/// x = quotient * factor + rest, where `factor` divides the divisor and 0 <= rest < factor.
struct Digits {
  Dim quotient, rest, factor, reduced_divisor;
};

/// Finds low digits of `x` that cannot carry into a division: (16*i + lane) / 64 is i / 4.
std::optional<Digits> split_low_digits(const Dim& x, const Dim& divisor) {
  if (!divisor.is_constant() && (terms(divisor).size() > 1 || constant_term(divisor) != 0))
    return std::nullopt;
  const Term whole = divisor.is_constant() ? Term{divisor.value(), {}} : terms(divisor)[0];
  for (const Term& term : terms(x)) {
    if (term.coefficient == Interval().low) continue;
    Term common{std::gcd(term.coefficient, whole.coefficient), {}};
    std::ranges::set_intersection(
        term.factors, whole.factors, std::back_inserter(common.factors),
        [](const AtomPtr& p, const AtomPtr& q) { return detail::compare(*p, *q) < 0; });
    const Dim factor = to_dim(common);
    if (factor == 1 || range_of(factor).low < 0) continue;
    const auto [quotient, rest] = divide_by_term(x, common);
    if (quotient != 0 && (rest == 0 || within(rest, factor))) {
      return Digits{quotient, rest, factor, to_dim(*divide_term(whole, common))};
    }
  }
  return std::nullopt;
}

/// Writes each a % b as a - b * (a / b), so that it can cancel against a quotient beside it.
Dim expand_remainders(const Dim& x) {
  return map_factors(x, [](const AtomPtr& atom) {
    if (atom->kind != AtomKind::mod) return to_dim(atom);
    return expand_remainders(atom->a) - atom->b * floordiv(atom->a, atom->b);
  });
}

/// Joins one pair k*b*(a / b) + k*(a % b) into k*a, if there is one.
std::optional<Dim> join_one_pair(const Dim& x) {
  for (const Term& term : terms(x)) {
    for (std::size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind != AtomKind::mod) continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + static_cast<std::ptrdiff_t>(i));
      Dim joined = x - to_dim(term) + to_dim(scale) * (atom.a - atom.b * floordiv(atom.a, atom.b));
      if (count_divisions(joined) < count_divisions(x)) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace

namespace detail {

std::int64_t evaluate_operation(AtomKind kind, std::int64_t a, std::int64_t b) {
  if (kind == AtomKind::min) return std::min(a, b);
  if (kind == AtomKind::max) return std::max(a, b);
  if (b == 0) return 0;
  if (b == -1) return kind == AtomKind::mod ? 0 : checked_multiply(a, -1);
  const bool round_down = a % b != 0 && (a < 0) != (b < 0);
  if (kind == AtomKind::mod) return a % b + (round_down ? b : 0);
  return a / b - (round_down ? 1 : 0);
}

Dim apply_operation(AtomKind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case AtomKind::floordiv: return floordiv(a, b);
    case AtomKind::mod: return mod(a, b);
    case AtomKind::min: return min(a, b);
    default: TK_ASSERT(kind == AtomKind::max); return max(a, b);
  }
}

}  // namespace detail

std::optional<Dim> divide_exactly(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == -1) return -a;
  const auto [quotient, rest] = divide(a, b);
  if (rest != 0) return std::nullopt;
  return quotient;
}

Dim floordiv(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant())
    return detail::evaluate_operation(AtomKind::floordiv, a.value(), b.value());
  if (b == 1) return a;
  if (b == 0 || a == 0) return 0;
  if (range_of(b).high < 0) return floordiv(-a, -b);
  if (within(a, b)) return 0;

  const auto [quotient, rest] = divide(a, b);
  if (rest == 0 || within(rest, b)) return quotient;
  if (range_of(b).low >= 0) {
    if (const auto digits = split_low_digits(rest, b)) {
      return quotient + floordiv(digits->quotient, digits->reduced_divisor);
    }
    // (x / c + k) / b is (x + k*c) / (c*b).
    const Atom* inner = as_atom(rest - constant_term(rest));
    if (inner != nullptr && inner->kind == AtomKind::floordiv && range_of(inner->b).low >= 0) {
      return quotient + floordiv(inner->a + inner->b * constant_term(rest), inner->b * b);
    }
  }
  return quotient + make_operation(AtomKind::floordiv, rest, b);
}

Dim mod(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant())
    return detail::evaluate_operation(AtomKind::mod, a.value(), b.value());
  if (b == 1 || b == 0 || a == 0) return 0;
  if (range_of(b).high < 0) return -mod(-a, -b);
  if (within(a, b)) return a;

  Dim rest = divide(a, b).rest;
  if (rest == 0 || within(rest, b)) return rest;
  if (range_of(b).low >= 0) {
    if (const auto digits = split_low_digits(rest, b)) {
      return mod(digits->quotient, digits->reduced_divisor) * digits->factor + digits->rest;
    }
    const Atom* inner = as_atom(rest);
    if (inner != nullptr && inner->kind == AtomKind::mod && range_of(inner->b).low > 0 &&
        divide_exactly(inner->b, b)) {
      return mod(inner->a, b);
    }
  }
  return make_operation(AtomKind::mod, rest, b);
}

Dim ceildiv(const Dim& a, const Dim& b) { return floordiv(a + b - 1, b); }

Dim min(const Dim& a, const Dim& b) {
  if (provably_le(a, b)) return a;
  if (provably_le(b, a)) return b;
  return make_operation(AtomKind::min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_le(b, a)) return a;
  if (provably_le(a, b)) return b;
  return make_operation(AtomKind::max, a, b);
}

Dim clamp(const Dim& x, const Dim& low, const Dim& high) { return min(max(x, low), high); }

Dim is_less_equal(const Dim& a, const Dim& b) {
  if (provably_le(a, b)) return 1;
  if (provably_lt(b, a)) return 0;
  return clamp(b - a + 1, 0, 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return is_less_equal(a, b) * is_less_equal(b, a); }

Dim choose(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_constant()) return condition == 0 ? if_false : if_true;
  return if_false + condition * (if_true - if_false);
}

std::vector<Dim> row_major_strides(std::span<const Dim> shape) {
  std::vector<Dim> strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

Dim flatten_index(std::span<const Dim> indices, std::span<const Dim> shape) {
  TK_ASSERT(indices.size() == shape.size());
  Dim offset = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) offset = offset * shape[i] + indices[i];
  if (count_divisions(offset) == 0) return offset;
  if (Dim expanded = expand_remainders(offset); count_divisions(expanded) == 0) return expanded;
  while (auto joined = join_one_pair(offset)) offset = *joined;
  return offset;
}

std::vector<Dim> unflatten_index(const Dim& offset, std::span<const Dim> shape) {
  std::vector<Dim> indices(shape.size(), 0);
  const auto first = static_cast<std::size_t>(
      std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }) - shape.begin());
  Dim rest = offset;
  for (std::size_t i = shape.size(); i > first; --i) {
    indices[i - 1] = i - 1 == first ? rest : mod(rest, shape[i - 1]);
    if (i - 1 > first) rest = floordiv(rest, shape[i - 1]);
  }
  return indices;
}

Dim rejoin(const Dim& x) {
  Dim sum = map_factors(x, [](const AtomPtr& atom) {
    if (atom->kind == AtomKind::floordiv) return floordiv(rejoin(atom->a), atom->b);
    return atom->kind == AtomKind::mod ? mod(rejoin(atom->a), atom->b) : to_dim(atom);
  });
  for (const Term& term : terms(sum)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || atom.kind != AtomKind::mod || range_of(atom.b).low <= 0) continue;
    const Dim joined = sum - to_dim(term) + (atom.a - floordiv(atom.a, atom.b) * atom.b) * term.coefficient;
    if (count_divisions(joined) < count_divisions(sum)) return rejoin(joined);
  }
  return sum;
}

}  // namespace tensorkiln
