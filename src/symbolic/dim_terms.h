// The representation of a Dim, and the integer and interval arithmetic under it.
#pragma once

#include "symbolic/symbolic.h"

namespace tensorkiln::detail {

/// The non-constant part of a polynomial: at least one term, sorted by factors, none with coefficient 0.
struct DimTerms {
  std::vector<Term> terms;
  Interval range;
  std::uint64_t hash = 0;
  std::uint64_t leaves = 0;
};

struct DimAccess {
  static std::int64_t constant(const Dim& x) { return x.constant_; }
  static const std::shared_ptr<const DimTerms>& terms(const Dim& x) { return x.terms_; }
  static Dim make(std::int64_t constant, std::shared_ptr<const DimTerms> terms) {
    Dim result(constant);
    result.terms_ = std::move(terms);
    return result;
  }
};

/// A total order on atoms: negative, zero or positive.
int compare(const Atom& a, const Atom& b);
/// The canonical sum of terms in any order.
Dim make_polynomial(std::int64_t constant, std::vector<Term> terms);
/// An operation's atom, as it stands, with no simplification.
Dim make_operation(AtomKind kind, const Dim& a, const Dim& b);
/// An operation, simplified.
Dim apply_operation(AtomKind kind, const Dim& a, const Dim& b);
/// The same operation on integers.
std::int64_t evaluate_operation(AtomKind kind, std::int64_t a, std::int64_t b);

std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_multiply(std::int64_t a, std::int64_t b);

Interval add(Interval a, Interval b);
Interval multiply(Interval a, Interval b);
Interval range_of_operation(AtomKind kind, Interval a, Interval b);

}  // namespace tensorkiln::detail
