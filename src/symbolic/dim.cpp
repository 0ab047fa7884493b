// Dim as a canonical polynomial: construction, order, the ring operations, and printing.
#include <algorithm>
#include <atomic>
#include <functional>

#include "base/error.h"
#include "base/text.h"
#include "os/cancellation.h"
#include "symbolic/dim_terms.h"

namespace tensorkiln {
namespace {

std::string atom_to_string(const Atom& atom, FunctionRef<std::string(const Atom&)> leaf_name) {
  if (atom.is_leaf()) return leaf_name(atom);
  const std::string a = to_string(atom.a, leaf_name), b = to_string(atom.b, leaf_name);
  if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
    return fmt::format("{}({}, {})", atom.kind == AtomKind::min ? "min" : "max", a, b);
  }
  const auto enclose = [](const Dim& operand, const std::string& text) {
    return operand.is_constant() || as_atom(operand) != nullptr ? text : "(" + text + ")";
  };
  return fmt::format("({} {} {})", enclose(atom.a, a), atom.kind == AtomKind::mod ? "%" : "//",
                     enclose(atom.b, b));
}

}  // namespace
namespace detail {
namespace {

std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  const std::uint64_t x = (seed ^ value) * 0x9e3779b97f4a7c15ULL;
  return (x ^ (x >> 29)) + value;
}

template <typename T>
int order(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int compare_factors(const Term& a, const Term& b) {
  for (std::size_t i = 0; i < a.factors.size() && i < b.factors.size(); ++i) {
    if (const int c = compare(*a.factors[i], *b.factors[i])) return c;
  }
  return order(a.factors.size(), b.factors.size());
}

int compare_dims(const Dim& a, const Dim& b) {
  if (DimAccess::terms(a) != DimAccess::terms(b)) {
    const auto x = terms(a), y = terms(b);
    if (x.size() != y.size()) return order(x.size(), y.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (const int c = compare_factors(x[i], y[i])) return c;
      if (const int c = order(x[i].coefficient, y[i].coefficient)) return c;
    }
  }
  return order(constant_term(a), constant_term(b));
}

Dim make_leaf(AtomKind kind, std::string_view name, std::uint64_t id, const Dim& extent, Interval range) {
  const bool variable = kind == AtomKind::variable;
  const std::uint64_t key = variable ? id : std::hash<std::string_view>()(name);
  const std::uint64_t leaves = (2ULL << (key % 63)) | (variable ? variable_bit : 0);
  return to_dim(std::make_shared<const Atom>(
      Atom{kind, std::string(name), id, extent, 0, range, mix(static_cast<int>(kind), key), leaves}));
}

}  // namespace

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorKind::overflow, "a size overflows int64: {} + {}", a, b);
  return sum;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result))
    fail(ErrorKind::overflow, "a size overflows int64: {} * {}", a, b);
  return result;
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.kind == AtomKind::variable) return order(a.id, b.id);
  if (a.is_leaf()) return a.name != b.name ? a.name.compare(b.name) : order(a.id, b.id);
  const int c = compare_dims(a.a, b.a);
  return c != 0 ? c : compare_dims(a.b, b.b);
}

Dim make_polynomial(std::int64_t constant, std::vector<Term> terms) {
  poll_cancellation();  // For the late phases of a compile, which build sizes but no expressions.
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  DimTerms merged{.range = {0, 0}};
  merged.terms.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.terms.empty() && compare_factors(merged.terms.back(), term) == 0) {
      merged.terms.back().coefficient = checked_add(merged.terms.back().coefficient, term.coefficient);
    } else {
      merged.terms.push_back(std::move(term));
    }
  }
  std::erase_if(merged.terms, [](const Term& term) { return term.coefficient == 0; });
  if (merged.terms.empty()) return constant;

  for (const Term& term : merged.terms) {
    Interval range{term.coefficient, term.coefficient};
    merged.hash = mix(merged.hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      range = multiply(range, factor->range);
      merged.hash = mix(merged.hash, factor->hash);
      merged.leaves |= factor->leaves;
    }
    merged.range = add(merged.range, range);
  }
  return DimAccess::make(constant, std::make_shared<const DimTerms>(std::move(merged)));
}

Dim make_operation(AtomKind kind, const Dim& a, const Dim& b) {
  if ((kind == AtomKind::min || kind == AtomKind::max) && compare_dims(a, b) < 0) {
    return make_operation(kind, b, a);
  }
  const Interval range = range_of_operation(kind, range_of(a), range_of(b));
  if (range.low == range.high) return range.low;
  const std::uint64_t hash = mix(mix(static_cast<int>(kind), hash_of(a)), hash_of(b));
  return to_dim(
      std::make_shared<const Atom>(Atom{kind, {}, 0, a, b, range, hash, leaf_filter(a) | leaf_filter(b)}));
}

}  // namespace detail

using detail::DimAccess;

Dim::Dim(std::string_view name) : Dim(detail::make_leaf(AtomKind::size, name, 0, 0, {.low = 0})) {}

std::int64_t Dim::value() const {
  if (terms_) fail(ErrorKind::value, "the dimension '{}' is not known until run time", str());
  return constant_;
}

bool Dim::operator==(const Dim& other) const noexcept {
  if (constant_ != other.constant_) return false;
  if (terms_ == other.terms_) return true;
  return terms_ && other.terms_ && terms_->hash == other.terms_->hash &&
         detail::compare_dims(*this, other) == 0;
}

Dim signed_symbol(std::string_view name) { return detail::make_leaf(AtomKind::integer, name, 0, 0, {}); }

Dim unique_symbol(AtomKind kind, std::string_view name) {
  static std::atomic<std::uint64_t> next_id{1};
  return detail::make_leaf(kind, name, next_id++, 0,
                           kind == AtomKind::size ? Interval{.low = 0} : Interval());
}

Dim make_variable(std::string_view name, const Dim& extent) {
  static std::atomic<std::uint64_t> next_id{1};
  const std::int64_t last = detail::add(range_of(extent), {-1, -1}).high;
  return detail::make_leaf(AtomKind::variable, name, next_id++, extent, {0, std::max<std::int64_t>(last, 0)});
}

Dim to_dim(const AtomPtr& atom) { return to_dim(Term{1, {atom}}); }
Dim to_dim(const Term& term) { return detail::make_polynomial(0, {term}); }

std::int64_t constant_term(const Dim& x) { return DimAccess::constant(x); }

std::span<const Term> terms(const Dim& x) {
  return x.is_constant() ? std::span<const Term>() : DimAccess::terms(x)->terms;
}

std::uint64_t leaf_filter(const Dim& x) { return x.is_constant() ? 0 : DimAccess::terms(x)->leaves; }

std::uint64_t hash_of(const Dim& x) {
  return detail::mix(x.is_constant() ? 0 : DimAccess::terms(x)->hash, constant_term(x));
}

Dim operator+(const Dim& a, const Dim& b) {
  const std::int64_t constant = detail::checked_add(constant_term(a), constant_term(b));
  if (a.is_constant()) return DimAccess::make(constant, DimAccess::terms(b));
  if (b.is_constant()) return DimAccess::make(constant, DimAccess::terms(a));
  std::vector<Term> sum(terms(a).begin(), terms(a).end());
  sum.insert(sum.end(), terms(b).begin(), terms(b).end());
  return detail::make_polynomial(constant, std::move(sum));
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  const std::int64_t constant = detail::checked_multiply(constant_term(a), constant_term(b));
  if (a.is_constant() && b.is_constant()) return constant;
  // Multiplying out the shape [a + 1, b + 1, ...] doubles the terms at each axis.
  constexpr std::size_t most_terms = 4096;
  if (terms(a).size() * terms(b).size() > most_terms) {
    fail(ErrorKind::overflow,
         "the formula for a size or an index would have over {} terms; fix sizes with shapes= or dims=",
         most_terms);
  }

  std::vector<Term> result;
  const auto add_scaled = [&](const Dim& x, std::int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : terms(x)) {
      result.push_back({detail::checked_multiply(term.coefficient, scale), term.factors});
    }
  };
  add_scaled(a, constant_term(b));
  add_scaled(b, constant_term(a));
  for (const Term& x : terms(a)) {
    for (const Term& y : terms(b)) {
      Term& term = result.emplace_back(Term{detail::checked_multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return detail::compare(*p, *q) < 0; });
      // A condition is its own square.
      const auto repeats = std::ranges::unique(term.factors, [](const AtomPtr& p, const AtomPtr& q) {
        return !p->is_leaf() && p->range.low == 0 && p->range.high == 1 && detail::compare(*p, *q) == 0;
      });
      term.factors.erase(repeats.begin(), repeats.end());
    }
  }
  return detail::make_polynomial(constant, std::move(result));
}

Dim product(std::span<const Dim> dims) {
  if (std::ranges::find(dims, Dim(0)) != dims.end()) return 0;
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::string to_string(const Dim& x, FunctionRef<std::string(const Atom&)> leaf_name) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    text += text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    text += factors.empty() ? digits : digits == "1" ? factors : digits + "*" + factors;
  };
  for (const Term& term : terms(x)) {
    append(term.coefficient, join(term.factors, "*",
                                  [&](const AtomPtr& factor) { return atom_to_string(*factor, leaf_name); }));
  }
  if (x.is_constant() || constant_term(x) != 0) append(constant_term(x), "");
  return text;
}

std::string Dim::str() const {
  return to_string(*this, [](const Atom& leaf) { return leaf.name; });
}

std::string to_string(std::span<const Dim> shape) { return "[" + join(shape, ", ", &Dim::str) + "]"; }

}  // namespace tensorkiln
